"""Prints the time for a later pool of two, in a program whose first import rules out a template."""

import threaded  # noqa: F401 (the benchmark writes it)

# isort: split
import multiprocessing
import time

import torch


def work(number):
    return int(torch.tensor(number))


if __name__ == "__main__":
    for pause in (5, 0):
        began = time.perf_counter()
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            assert sum(pool.map(work, range(10))) == 45
        seconds = time.perf_counter() - began
        time.sleep(pause)
    print(seconds)
