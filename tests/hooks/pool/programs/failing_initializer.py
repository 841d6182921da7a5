"""Maps on a pool whose initializer always raises."""

import multiprocessing as mp

from waiting import outcome


def prepare():
    raise KeyError("setting")


if __name__ == "__main__":
    pool = mp.Pool(2, prepare)
    outcome(lambda: pool.map(abs, range(9)), "prepare", "KeyError")
    outcome(lambda: list(pool.imap(abs, range(9))), "prepare")
    pool.close()
    pool.join()
