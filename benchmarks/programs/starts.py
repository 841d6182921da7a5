"""Prints the time to start and join a worker: the first, or the best of those that follow."""

import multiprocessing
import sys
import time

import project


def once():
    began = time.perf_counter()
    worker = multiprocessing.get_context("spawn").Process(target=project.work)
    worker.start()
    worker.join()
    return time.perf_counter() - began


if __name__ == "__main__":
    first = once()
    print(first if sys.argv[1] == "first" else min(once() for _ in range(5)))
