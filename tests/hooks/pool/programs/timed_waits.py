"""Waits in each way for a task that ends its worker."""

import multiprocessing as mp
import os
import time

from waiting import outcome

from spawnsafe.hooks.pool import timeouts


def end_on_zero(number):
    return number or os._exit(3)


if __name__ == "__main__":
    timeouts._PATIENCE = 0.5
    with mp.Pool(1) as pool:
        outcome(lambda: pool.apply_async(os._exit, [3]).get(60), "exited with code 3")
        outcome(lambda: pool.imap(os._exit, [3]).next(60), "exited with code 3")
        unordered = pool.imap_unordered(end_on_zero, [0, 1])
        for _ in range(2):
            outcome(lambda: unordered.next(60))
        result = pool.apply_async(os._exit, [3])
        result.wait(60)
        print(result.ready())
        while not result.ready():
            time.sleep(0.01)
        outcome(result.get, "exited with code 3")
        pool.apply_async(os._exit, [4])  # which nobody reads
        pool.close()
        pool.join()
