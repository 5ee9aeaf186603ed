"""Snapshot, checkout, diff and apply."""
