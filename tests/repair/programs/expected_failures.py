"""Handles a message's failure to pickle in each way, and prints whether the message was repaired."""

import contextlib
import multiprocessing as mp
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import MaybeEncodingError

UNSENDABLE = (OSError, TypeError)


def kit():
    return [threading.Lock()]


def send(pool, depth=3):
    return send(pool, depth - 1) if depth else pool.apply(len, [kit()])


def by_its_type(pool):
    try:
        return send(pool)
    except UNSENDABLE:
        return "handled"


def by_pickles_error(pool):
    with contextlib.suppress(pickle.PickleError, TypeError):
        return send(pool)
    return "handled"


def by_a_catch_all(pool):
    try:
        return send(pool)
    except Exception:
        return "handled"


def where_it_waits(pool):
    with ProcessPoolExecutor(1) as executor:
        future = executor.submit(lambda: 1)
        try:
            return future.result()
        except (pickle.PicklingError, AttributeError):
            return "handled"


def by_a_callback(pool):
    seen = []
    pool.apply_async(
        len, [kit()], callback=seen.append, error_callback=lambda _: seen.append("handled")
    ).wait()
    return seen[0]


def in_a_result(pool):
    try:
        return len(pool.apply(kit))
    except MaybeEncodingError:
        return "handled"


def only_to_give_up(pool):
    try:
        return send(pool)
    except Exception:
        sys.exit("failed")


def another_error(pool):
    try:
        return send(pool)
    except KeyError:
        return "handled"


if __name__ == "__main__":
    with mp.Pool(1) as pool:
        print(
            *(
                way(pool)
                for way in (by_its_type, by_pickles_error, by_a_catch_all, where_it_waits, in_a_result)
            )
        )
        print(by_a_callback(pool), only_to_give_up(pool), another_error(pool))
