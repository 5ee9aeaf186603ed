"""Run directories, and the index and lessons made from them."""
