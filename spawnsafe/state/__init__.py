"""What a worker inherits: the values that the program's modules hold in its parent.

The parent walks them into a table (`snapshot`). The worker matches its own objects to that table
(`comparison`), and in fix mode updates them (`merge`). `forms` says how each sort of object is read
and written, `exceptions` what stays the worker's own, and `worker` when each step happens.
"""
