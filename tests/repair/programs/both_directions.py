"""Sends local functions and classes to workers, and gets lambdas back."""

import enum
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor


class Colour(enum.Enum):
    RED = 1


SCALE = 1


def set_scale():
    global SCALE
    SCALE = 10


def make(n):
    return lambda: n


def main():
    class Local:
        count = 0

    def task(item):
        Local.count += 1
        return item, Colour.RED, SCALE

    with mp.Pool(2, set_scale) as pool:
        results = pool.map(task, [Local()] * 6, chunksize=1)
        print({(type(a) is Local, b is Colour.RED, c) for a, b, c in results}, Local.count)
        print([f() for f in pool.map(make, range(6), chunksize=1)])
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(make, 7).result()())
    with mp.Manager() as manager:
        print(manager.list([make(8)])[0]())


if __name__ == "__main__":
    main()
