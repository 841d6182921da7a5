"""Prints the time for a Pool with a large initializer argument, or for empty Processes."""

import multiprocessing
import sys
import time


def keep(array):
    global table
    table = array


def look_up(index):
    return int(table[index])


if __name__ == "__main__":
    context, job = multiprocessing.get_context(sys.argv[1]), sys.argv[2]
    if job == "pool":
        import numpy

        array = numpy.ones(256 << 20, "B")
    began = time.perf_counter()
    if job == "pool":
        with context.Pool(4, keep, (array,)) as pool:
            assert sum(pool.map(look_up, range(100))) == 100
    for _ in range({"one": 1, "ten": 10}.get(job, 0)):
        worker = context.Process()
        worker.start()
        worker.join()
    print(time.perf_counter() - began)
