"""Loses tasks and results in each way, in the pool that the argument names."""

import os
import sys
import zlib

from waiting import outcome


class Tokenizer:
    def __init__(self):
        self.size = 1

    def __setstate__(self, state):
        self.path = state["path"]


class Short(Exception):
    def __init__(self, item, count):
        super().__init__(f"{count} {item}")


def kit():
    return {"split": lambda text: text, "tokenizer": Tokenizer()}


def short():
    raise Short("nuts", 2)


def try_each(call):
    outcome(lambda: call(short), "2 nuts")
    outcome(lambda: call(len, kit()), "args[0]['tokenizer']", "Tokenizer.__setstate__")
    outcome(lambda: call(kit), "['tokenizer']", "Tokenizer.__setstate__")


def loky():
    import joblib
    from joblib.externals.loky import ProcessPoolExecutor

    try_each(lambda function, *args: joblib.Parallel(2)([joblib.delayed(function)(*args)]))
    ProcessPoolExecutor(1, initializer=len, initargs=[kit()]).submit(int).exception()


def multiprocess():
    import multiprocess

    from spawnsafe.hooks.pool import supervisor

    supervisor._RETRY_SECONDS = supervisor._FEWEST_RETRIES = 0
    context = multiprocess.get_context("spawn")
    with context.Pool(1) as pool:
        try_each(lambda function, *args: pool.apply(function, args))
        outcome(lambda: pool.map(lambda code: os._exit(code), [3]), "exited with code 3")
        outcome(lambda: pool.apply_async(os._exit, [3]).get(60))
    with context.Pool(1, short) as pool:
        outcome(lambda: pool.apply(int), "initializer", "Short")
    (queue := context.Queue()).put(zlib.compressobj())
    outcome(queue.get, "a queue item cannot be sent")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
