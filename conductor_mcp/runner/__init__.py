"""The detached process that advances one run."""
