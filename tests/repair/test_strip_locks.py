"""`strip_locks`, without `install()`."""

import copy
import pickle
import threading

import pytest

import spawnsafe

LOCK, RLOCK = type(threading.Lock()), type(threading.RLock())


class Stripped:
    def __init__(self):
        self.lock = threading.RLock()
        self.nested = {"locks": [threading.Lock(), self.lock], "ready": threading.Condition(self.lock)}
        self.nested["again"] = self.nested
        self.data = [1]

    def __getstate__(self):
        return spawnsafe.strip_locks(self.__dict__)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda obj: pickle.loads(pickle.dumps(obj))])
def test_strip_locks(duplicate):
    original = Stripped()
    (held := original.nested["locks"][0]).acquire()
    twin = duplicate(original)
    assert list(map(type, twin.nested["locks"])) == [LOCK, RLOCK] and not twin.nested["locks"][0].locked()
    assert twin.lock is twin.nested["locks"][1] is twin.nested["ready"]._lock is not original.lock
    assert twin.nested["again"] is twin.nested and twin.data == [1]
    assert original.nested["locks"][0] is held and b"spawnsafe" not in pickle.dumps(original)
