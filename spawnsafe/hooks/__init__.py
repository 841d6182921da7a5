"""Where spawnsafe meets multiprocessing.

`activation` applies and undoes the patches. The modules that hold them stay small, and load the
rest only when there is something to explain or repair.
"""
