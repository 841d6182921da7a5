"""What a worker inherits: the values that the program's modules hold in its parent.

`parent` walks them into a `table`, by their `forms`. `worker` compares and merges them, and `decisions`
says what stays its own. `inheritance` says when each step happens, and `importing` sets it going.
"""
