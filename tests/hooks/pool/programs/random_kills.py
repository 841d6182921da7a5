"""Kills a worker at a random moment of a map, in one pool after another."""

import multiprocessing as mp
import os
import random
import time


def echo(data):
    return data


if __name__ == "__main__":
    random.seed(0)
    for _ in range(12):
        with mp.Pool(2) as pool:
            pool.map(abs, range(8))
            # If forked, this process holds the pipes open.
            mp.Process(target=time.sleep, args=(600,), daemon=True).start()
            result = pool.map_async(echo, [bytes(random.choice([10, 300_000]))] * 200, chunksize=1)
            time.sleep(random.random() / 50)
            os.kill(pool._pool[0].pid, 9)
            try:
                assert len(result.get(30)) == 200
            except mp.TimeoutError as error:
                assert "spawnsafe: a pool worker died" in str(error)  # and so it did not just time out
    print("done")
