"""Sends things that pickle but fail to load, in the way that the argument names."""

import multiprocessing as mp
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.managers import SyncManager

from waiting import outcome


class Caption:
    def __init__(self, good):
        self.good = good

    def __setstate__(self, state):
        assert state["good"]


class Short(Exception):
    def __init__(self, item, count):
        super().__init__(f"{count} {item}")
        self.item = item


class Wrapper:
    def __init__(self):
        self.inner = 1

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Reader:
    def __read(self):
        return "read"


def captions():
    return {"all": [Caption(True), Caption(False), Caption(True)]}


def short():
    raise Short("nuts", 2)


def locked():
    raise ValueError("the real cause", threading.Lock())


def real(wrappers):
    return wrappers[0].real


class Source:
    def fetch(self):
        return captions()


SyncManager.register("Source", Source)


def try_each(call):
    outcome(lambda: call(len, captions()), "args[0]['all'][1]", "Caption.__setstate__")
    outcome(lambda: call(captions), "result['all'][1]", "Caption.__setstate__")
    outcome(lambda: call(short), "1. exception", "Short", "2 nuts", "def __init__(self, item, count)")
    outcome(lambda: call(real, [Wrapper()]), "args[0][0]", "Wrapper", "__getattr__")
    outcome(lambda: call(Reader()._Reader__read), "1. func", "Reader.__read")
    outcome(lambda: call(locked), "exception.args[1]", "the real cause", "in locked")
    outcome(lambda: call(abs, -1))


def through_a_pool():
    with mp.Pool(1) as pool:
        try_each(lambda function, *args: pool.apply(function, args))


def through_an_executor():
    with ProcessPoolExecutor(1) as executor:
        try_each(lambda function, *args: executor.submit(function, *args).result())


def through_a_manager():
    with SyncManager() as manager:
        shared = manager.list()
        outcome(lambda: shared.append(captions()), "args[0]['all'][1]")
        outcome(manager.Source().fetch, "result['all'][1]")
        print(len(shared))


def expecting_repairs():
    with mp.Pool(1) as pool:
        try:
            pool.apply(short)
        except Short as error:
            print(error, error.item)
        print(pool.apply(real, ([Wrapper()],)), pool.apply(Reader()._Reader__read))
        outcome(lambda: pool.apply(captions), "result['all'][1]")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
