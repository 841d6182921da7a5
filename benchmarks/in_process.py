"""Measures that need no fresh interpreter."""

import functools
import io
import multiprocessing
import pickle
import threading
import time
import timeit
import warnings
from collections import namedtuple
from multiprocessing.reduction import ForkingPickler

from timing import race

import spawnsafe

SPAWN = multiprocessing.get_context("spawn")
FIX = functools.partial(spawnsafe.install, fix=True)
Row = namedtuple("Row", "name label")


class Record:
    def __init__(self, name, label):
        self.name, self.label = name, label


class Holder:
    def __init__(self, inner):
        self.inner = inner


def records(count, make=Record):
    return [make(name=f"{number:08}.jpg", label=number % 10) for number in range(count)]


def with_and_without(function, mode=spawnsafe.install, **options):
    return race({"spawnsafe": (function, mode), "plain Python": function}, **options)


def through_pipe(message, count):
    ours, theirs = SPAWN.Pipe()
    for _ in range(count):
        ours.send(message)
        theirs.recv()


def through_queue(message, count):
    queue = SPAWN.Queue()
    for _ in range(count):
        queue.put(message)
    for _ in range(count):
        queue.get()


def through_pool(items):
    with SPAWN.Pool(1) as pool:
        pool.apply(abs, (0,))
        began = time.perf_counter()
        pool.map(id, items, chunksize=1)
        return time.perf_counter() - began


def messages():
    for name, small in (("a dict", {"id": 1, "label": "cat"}), ("an instance", Record("cat", 1))):
        for route, send in (("Pipe", through_pipe), ("Queue", through_queue)):
            yield (
                f"{route}, {name}",
                with_and_without(functools.partial(send, small, 2000), rounds=25, per=2000),
            )
    yield (
        "Pool.map, one item a task",
        with_and_without(lambda: through_pool(range(10_000)), rounds=15, per=10_000),
    )
    yield (
        "Pipe, a dict, fix mode",
        with_and_without(lambda: through_pipe({"id": 1}, 2000), FIX, rounds=25, per=2000),
    )
    for name, large in (("200,000 instances", records(200_000)), ("64 MB of bytes", bytes(64 << 20))):
        yield f"Queue, {name}", with_and_without(functools.partial(through_queue, large, 1))


def buried(data):
    """The culprit is five levels down, beside the data."""
    return Holder(Holder(Holder(Holder(Record(data, threading.Lock())))))


def diagnosis():
    import dill.detect
    from sensai.util.pickle import PickleFailureDebugger

    dill.extend(False)
    for count, make in ((200, dict), (200_000, dict), (200_000, Record), (200_000, Row), (2_000_000, dict)):
        data = records(count, make)
        contestants = {
            "spawnsafe": functools.partial(spawnsafe.check, buried(data)),
            "one `pickle.dumps`": functools.partial(pickle.dumps, data),
            "PickleFailureDebugger": functools.partial(PickleFailureDebugger.debug_failure, buried(data)),
        }
        yield (
            f"`check`, {count:,} {make.__name__} records, lock 5 levels down",
            race(contestants, 3 if count > 1e6 else 7),
        )
    for make in (dict, Record):
        data = records(200_000, make)
        contestants = {
            "spawnsafe": functools.partial(spawnsafe.check, [*data, make(name="", label=threading.Lock())]),
            "one `pickle.dumps`": functools.partial(pickle.dumps, data),
        }
        yield f"`check`, lock in the last of 200,000 {make.__name__} records", race(contestants, 7)


class Decorated(Holder):
    @spawnsafe.per_process
    def ours(self):
        return 1

    @functools.cached_property
    def theirs(self):
        return 1


def repair():
    import cloudpickle
    import dill

    dill.extend(False)
    warnings.simplefilter("ignore")

    def send(payload):
        return lambda: ForkingPickler.dumps(payload)

    def stock(payload):
        return lambda: pickle.Pickler.dump(ForkingPickler(io.BytesIO()), payload)

    for count, make in ((200_000, Record), (200_000, Row), (2_000_000, Record)):
        data, rounds = records(count, make), 3 if count > 1e6 else 7
        what = f"{count:,} {make.__name__} records"
        yield f"Fix mode, {what}", race({"spawnsafe": (send(data), FIX), "plain Python": stock(data)}, rounds)
        broken = Record(data, lambda: 1)
        contestants = {
            "spawnsafe": (send(broken), FIX),
            "cloudpickle": functools.partial(cloudpickle.dumps, broken),
        }
        if count < 1e6 and make is Record:
            contestants["dill"] = functools.partial(dill.dumps, broken)
        yield f"Fix mode, {what} and a lambda", race(contestants, 3 if "dill" in contestants else rounds)
    data = records(200_000)
    spawnsafe.picklable(Decorated)  # only now, as from here on every message is looked at
    locked, plain = Decorated([data, threading.Lock()]), Holder([data])
    yield (
        "`@picklable` to a worker, 200,000 records and a lock",
        race({"spawnsafe": send(locked), "plain Python": stock(plain)}),
    )
    dumps = {"spawnsafe": lambda: pickle.dumps(locked), "plain Python": lambda: pickle.dumps(plain)}
    yield "`@picklable` with `pickle.dumps`, the same", race(dumps)
    reads = {
        name: timeit.Timer(f"locked.{a}", globals={"locked": locked})
        for name, a in (("spawnsafe", "ours"), ("`cached_property`", "theirs"))
    }
    yield (
        "Reading a `per_process` value",
        race({name: functools.partial(timer.timeit, 10**6) for name, timer in reads.items()}, per=10**6),
    )
