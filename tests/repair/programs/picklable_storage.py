"""Copies and pickles a decorated instance, outside of any transfer."""

import copy
import pickle
import threading
import types

import spawnsafe


@spawnsafe.picklable
class Data:
    def __init__(self):
        self.lock = threading.RLock()
        self.helper = types.SimpleNamespace(ready=threading.Condition(self.lock), owner=self)


data = Data()
for twin in (copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
    print(twin.lock is not data.lock, twin.helper.ready._lock is twin.lock, twin.helper.owner is twin)
print(type(copy.copy(data).lock) is type(data.lock), b"spawnsafe" in pickle.dumps(data))
data.thread = threading.Thread()
failures = []
for store, thing in (
    (pickle.dumps, data),
    (copy.deepcopy, data),
    (copy.deepcopy, [data.lock]),
    (pickle.dumps, [Data(), data.lock]),
):
    try:
        store(thing)
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        failures.append(error)
print(len(failures))
