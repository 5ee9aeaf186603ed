"""Measurements, which are not tests: `make bench` and `make soak`."""
