"""Waits in each way for a task that ends its worker."""

import multiprocessing as mp
import os

from waiting import outcome

if __name__ == "__main__":
    with mp.Pool(1) as pool:
        outcome(lambda: pool.apply_async(os._exit, [3]).get(60), "exited with code 3")
        outcome(lambda: pool.imap(os._exit, [3]).next(60), "exited with code 3")
        result = pool.apply_async(os._exit, [3])
        result.wait(60)
        print(result.ready())
        while not result.ready():
            result.wait(60)
        print("ended")
        outcome(result.get, "exited with code 3")
