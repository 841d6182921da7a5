"""Four workers each overwrite an array that the parent changes between their starts."""

import multiprocessing as mp

import numpy


def work(array, alias, go):
    go.wait()
    before = int(array[0]), int(array[-1])
    array[:] = -1
    print(*before, int(alias[0]))


if __name__ == "__main__":
    array, workers = numpy.zeros(5_000_000), []
    for index, value in ((0, 0), (0, 0), (0, 1), (-1, 2)):
        array[index] = value
        workers.append((mp.Process(target=work, args=(array, array[:], go := mp.Event())), go))
        workers[-1][0].start()
    for worker, go in workers:
        go.set()
        worker.join()
    print(array.sum())
