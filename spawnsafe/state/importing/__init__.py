"""What stands around a worker's import of the program, which the parent has run before."""
