"""The callers' side of a run: admitting it, steering it and describing it."""
