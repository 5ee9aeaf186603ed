"""The steps of a run. Each returns its record if it has one, so any of them can be run again."""
