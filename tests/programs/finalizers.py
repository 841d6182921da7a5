"""A worker and its parent each leave a generator to be finalized at exit."""

import gzip
import multiprocessing as mp
import os

import psutil  # noqa: F401


class Sent:
    def method(self):
        pass


def farewell(who):
    try:
        yield
    finally:
        gzip.open and os.write(1, who)


def work(sent, who):
    global left
    next(left := farewell(who))


if __name__ == "__main__":
    (worker := mp.get_context("spawn").Process(target=work, args=(Sent(), b"worker "))).start()
    worker.join()
    work(None, b"parent")
