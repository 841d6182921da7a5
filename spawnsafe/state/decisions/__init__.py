"""What the worker's code has a say in: which differences stay its own, and which are warned of."""
