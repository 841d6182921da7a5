"""joblib's `multiprocessing` backend: a repair, a refusal, and a worker's death."""

import os
import threading

import joblib
from waiting import outcome


def kind_of_array(kit):
    return type(kit[0]).__name__


def call(function, argument, **options):
    return joblib.Parallel(2, "multiprocessing", **options)([joblib.delayed(function)(argument)])


if __name__ == "__main__":
    import numpy

    print(call(kind_of_array, [numpy.ones(200_000), threading.Lock()]))
    outcome(lambda: call(id, threading.Lock()), "a joblib task", "1. args[0] ")
    outcome(lambda: call(os._exit, 3), "exited with code 3")
    outcome(lambda: call(os._exit, 3, timeout=0.2))
