"""State outside the program's modules: a table of settings, and the patches that the program has made.

Each module that has either gets a row in the snapshot, through a `Library`, and is then compared and
merged like one of the program's own.
"""
