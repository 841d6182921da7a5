"""Prints the links and permissions of the large open files, before and after a worker is dropped."""

import multiprocessing as mp
import os

import numpy


def stored():
    files = [
        os.stat(path) for fd in os.listdir("/proc/self/fd") if os.path.exists(path := f"/proc/self/fd/{fd}")
    ]
    return [
        (file.st_nlink, file.st_mode & 0o77)
        for file in {f.st_ino: f for f in files}.values()
        if file.st_size > 1e6
    ]


if __name__ == "__main__":
    array = numpy.ones(1_000_000)
    for _ in range(3):
        (worker := mp.Process(target=len, args=(array,))).start()
        worker.join()
    print(stored())
    del array, worker
    print(stored())
