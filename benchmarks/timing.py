"""Contestants take turns, and each is given its median time, so that a busy moment favours nobody."""

import gc
import statistics
import time
from contextlib import nullcontext


def race(contestants, rounds=9, per=1):
    """Each contestant is a function, or a function and a factory for the context in which it runs."""
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, entry in contestants.items():
            function, context = entry if isinstance(entry, tuple) else (entry, nullcontext)
            with context():
                gc.collect()
                began = time.perf_counter()
                seconds = function()
                if not isinstance(seconds, float):  # one that times itself returns its time
                    seconds = time.perf_counter() - began
            times[name].append(seconds / per)
    return {name: statistics.median(each) for name, each in times.items()}
