"""A worker's start: the patches, what the parent writes, and what the worker does with it."""
