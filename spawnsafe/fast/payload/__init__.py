"""A payload that waits in files, with large plain data that is pickled once."""
