"""A worker prints the flags, type and strides of arrays of every layout."""

import multiprocessing as mp

import numpy


def work(arrays):
    for a in arrays:
        print(a.flags.writeable, a.flags.f_contiguous, a.flags.aligned, a.dtype, a.strides, a.ravel()[-1])


if __name__ == "__main__":
    (frozen := numpy.ones(99_999)).flags.writeable = False
    grid = numpy.arange(90_000).reshape(300, 300)
    arrays = [
        numpy.ones(99_999, "B"),
        frozen,
        grid.T,
        grid[::2],
        grid.reshape(30, 100, 30).transpose(1, 0, 2),
        numpy.broadcast_to(grid[0], (300, 300)),
        grid.astype("M8[s]"),
        grid.astype(">i4"),
        numpy.frombuffer(bytes(99_999), "B"),
    ]
    mp.Process(target=work, args=(arrays,)).start()
