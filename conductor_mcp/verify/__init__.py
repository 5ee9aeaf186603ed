"""Running checks, test integrity and the verdict rule."""
