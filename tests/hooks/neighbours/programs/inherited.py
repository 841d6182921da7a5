"""Workers of `multiprocess` use globals set under the guard, and arguments that dill cannot send."""

import sqlite3
import sys
import threading

import multiprocess

SCALE = 1


class Job:
    def __init__(self):
        self.local, self.database = threading.local(), sqlite3.connect(":memory:")
        self.shift = lambda number: number + 1

    def run(self, number):
        return self.shift(number) * SCALE


def look_up(index):
    return TABLE[index]


def count(pipe, job):
    with TOTAL.get_lock():
        TOTAL.value += job.run(1)
    RESULTS.put("queued")
    pipe.send("piped")


if __name__ == "__main__":
    multiprocess.set_start_method(sys.argv[1])
    SCALE, TABLE = 10, list(range(500_000))
    TOTAL, RESULTS = multiprocess.Value("i", 5), multiprocess.Queue()
    with multiprocess.Pool(2) as pool:
        print(pool.map(lambda number: number * SCALE, [1, 2]), pool.apply(look_up, (-1,)))
    near, far = multiprocess.Pipe()
    worker = multiprocess.Process(target=count, args=(far, Job()))
    worker.start()
    print(RESULTS.get(timeout=60), near.recv())
    worker.join()
    print(TOTAL.value)
