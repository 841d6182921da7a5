"""A worker fills views of three kinds of shared memory. Prints what the parent then sees."""

import multiprocessing as mp
from multiprocessing.shared_memory import SharedMemory

import numpy


def fill(views):
    for view in views:
        view[:] = 7


if __name__ == "__main__":
    block = SharedMemory(create=True, size=4)
    arrays = [
        numpy.frombuffer(mp.RawArray("B", 4), "B"),
        numpy.ndarray(4, "B", block.buf),
        numpy.memmap("map", "B", "w+", offset=5000, shape=4),
    ]
    (worker := mp.Process(target=fill, args=([array[1::2] for array in arrays],))).start()
    worker.join()
    print(*[array.tolist() for array in arrays], sep="\n")
    del arrays
    block.unlink()
