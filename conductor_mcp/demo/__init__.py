"""The scripted model that the demo, the tests and the benchmark share."""
