"""A task ends its worker in the way that the first argument names. The error must hold the second."""

import multiprocessing as mp
import os
import sys
import time

from waiting import outcome

DEATHS = {"kill": lambda: os.kill(os.getpid(), 9), "_exit": lambda: os._exit(3), "exit": lambda: sys.exit()}


def render(number):
    if number == 0:
        DEATHS[sys.argv[1]]()
    time.sleep(number)


if __name__ == "__main__":
    told = sys.argv[2]
    with mp.Pool(2) as pool:
        outcome(lambda: pool.map(render, [60, 0], chunksize=1), "render", told, "memory")
        outcome(lambda: list(pool.imap(render, [0])), told)
        print(pool.apply(abs, (-1,)))
