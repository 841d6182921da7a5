"""Copied beside each generated program."""

import array
import collections
import dataclasses
import enum
import multiprocessing as mp
import os
import pickle
import types
import zlib

SENTINELS = [object(), object(), object()]
Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED GREEN BLUE")


@dataclasses.dataclass
class Options:
    size: int

    def double(self):
        return 2 * self.size


class Wrapper:
    """As in the vector environments of reinforcement learning."""

    def __init__(self, function):
        self.function = function

    def __getstate__(self):
        import cloudpickle

        return cloudpickle.dumps(self.function)

    def __setstate__(self, data):
        self.function = pickle.loads(data)


def one():
    return "one"


def two():
    return "two"


def local_class(number):
    class Local:
        size = number

        def __call__(self):
            return self.size, number

    return Local


def ring(number):
    items = [number]
    items.append(items)
    return items


def draw():
    """Differs between imports as a timestamp would, yet is the same in every run: 2 only in the parent."""
    return 2 if os.environ.setdefault("PARENT_PID", str(os.getpid())) == str(os.getpid()) else 1


def describe(value):
    """Text with no address in it, which tells apart all the values that a program may hold."""
    kind = type(value)
    if kind is object:
        return f"sentinel {[value is each for each in SENTINELS]}"
    if kind is Colour:
        return f"{value} {value is Colour(value.value)}"
    if kind is Options:
        return f"options {value.size}"
    if kind in (set, frozenset):
        return f"{kind.__name__} {sorted(value)}"
    if kind is types.FunctionType:
        return f"function {value()} {value is one} {value is two}"
    if callable(value):
        return f"{kind.__name__} {describe(value())}"
    if kind in (list, bytearray, array.array) and len(value) > 100:
        return f"{kind.__name__} {len(value)} {zlib.crc32(repr(value).encode())}"
    if kind.__name__ == "ndarray":
        return f"ndarray {value.dtype} {value.shape} {zlib.crc32(value.tobytes())}"
    return repr(value)


def attempt(read):
    try:
        return read()
    except Exception as error:
        return f"raises {type(error).__name__}"


def ask(make_worker, then=int):
    ours, theirs = mp.Pipe()
    worker = make_worker(theirs)
    worker.start()
    then()
    theirs.close()
    answer = ours.recv()
    worker.join()
    assert worker.exitcode == 0
    return answer


def show(lines):
    for line in lines:
        print(*line)
