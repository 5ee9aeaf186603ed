"""The steps of a run. Each skips what is on record already, so any of them can be run again."""
