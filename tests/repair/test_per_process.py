"""`@per_process`, without `install()`."""

import copy
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import spawnsafe


class Lazy:
    built = 0

    @spawnsafe.per_process
    def handle(self):
        time.sleep(0.02)
        self.built += 1
        return threading.Lock()


def test_it_builds_once_for_all_threads():
    lazy = Lazy()
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: lazy.handle, range(8)))) == lazy.built == 1


def test_its_value_is_never_sent():
    lazy = Lazy()
    assert lazy.handle
    assert "handle" not in vars(pickle.loads(pickle.dumps(lazy))) | vars(copy.copy(lazy))
    assert spawnsafe.check(lazy).ok and b"spawnsafe" not in pickle.dumps(lazy)


def test_it_builds_again_after_del():
    lazy = Lazy()
    first = lazy.handle
    del lazy.handle
    assert lazy.handle is not first


@pytest.mark.posix
def test_a_forked_child_neither_uses_nor_closes_the_parents_value(run):
    run.plainly("""
        class Handle:
            def __init__(self): self.owner = os.getpid()
            def __del__(self, pid=os.getpid, write=os.write):
                self.owner == pid() or write(1, b"closed by a stranger")
        class Data:
            @spawnsafe.per_process
            def handle(self): return Handle()
        data = Data()
        data.handle
        if os.fork() == 0:
            sys.exit(print(data.handle.owner == os.getpid()))
        os.wait()
    """).printed("True")


@pytest.mark.needs("torch", "h5py", "lmdb", "sqlalchemy")
def test_per_process_in_a_data_loader(run, method):
    run.plainly("per_process_loader.py", method).printed("1111 [1111, 1112] 1112")
