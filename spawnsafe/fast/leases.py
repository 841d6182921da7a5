"""Decides how long the store keeps its copy of a payload's buffer.

The store would watch the buffer's owner, but NumPy refuses to resize an array that has even a weak reference.
So a lease stands in for it, held by the dataset, or else the Process, that it was last sent with.
"""

from __future__ import annotations

import sys
import weakref
from multiprocessing.process import BaseProcess

from spawnsafe.kinds.arrays import is_array
from spawnsafe.kinds.store import Copy, owner_of, store
from spawnsafe.program.ownership import frames, own_attributes
from spawnsafe.send import roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The methods that start a batch of workers, and the attributes that hold those started and the number wanted.
_STARTERS: dict[tuple, tuple[str, str]] = {
    ("multiprocessing.pool", "_repopulate_pool"): ("_pool", "_processes"),
    ("torch.utils.data.dataloader", "__init__"): ("_workers", "_num_workers"),
}


class Lease:
    """Stands for whatever buffer lies at one place in memory."""


class Batch:
    """Workers that are being started together, and so share one comparison of each buffer with its copy."""

    def __init__(self) -> None:
        self._owners: weakref.WeakKeyDictionary[Lease, Any] = weakref.WeakKeyDictionary()

    def admits(self, lease: Lease, data: memoryview) -> bool:
        """False if the lease has stood for another buffer in this batch, one since freed."""
        owner = owner_of(data)
        if lease in self._owners:
            return owner is not None and self._owners[lease]() is owner
        self._owners[lease] = weakref.ref(lease if owner is None else owner)
        return True


_leases: weakref.WeakValueDictionary[tuple[int, int], Lease] = weakref.WeakValueDictionary()
_held: dict[tuple[int, str], tuple[weakref.ref, list[Any]]] = {}  # by their holder's id, and what they are
_batches: weakref.WeakKeyDictionary[Any, Batch] = weakref.WeakKeyDictionary()


def _place_of(data: memoryview) -> tuple[int, int]:
    """Where to look for an earlier copy. Only a comparison says whether that is still good."""
    if numpy := sys.modules.get("numpy"):
        return numpy.frombuffer(data, "B").__array_interface__["data"][0], len(data)
    return id(data.obj), len(data)


def _lease_for(data: memoryview, batch: Batch) -> Lease:
    lease = _leases.get(place := _place_of(data))
    while lease is None or not batch.admits(lease, data):
        lease = _leases[place] = Lease()
    return lease


def holder_of(process: Any) -> object:
    """A dataset outlives the workers of each epoch."""
    if roots.is_loader_worker(process):
        names = process._target.__code__.co_varnames
        dataset = dict(zip(names, process._args, strict=False)).get("dataset")
        if type(dataset).__weakrefoffset__ and not is_array(dataset):
            return dataset
    return process


def _has_ended(holder: Any) -> bool:
    if not issubclass(type(holder), BaseProcess):
        return False
    return holder._closed or getattr(holder._popen, "returncode", None) is not None


def hold(what: str, leases: list[Any], holder: object) -> None:
    """Lets `holder` hold these in place of what it held, and releases what ended processes hold."""
    for key, (reference, _) in list(_held.items()):
        if _has_ended(reference()):
            _held.pop(key, None)
    key, forget = (id(holder), what), _held.pop  # the callback may run while the module is torn down
    _held[key] = weakref.ref(holder, lambda _: forget(key, None)), leases


def more_will_start() -> bool:
    """Whether the pool or DataLoader that is starting this worker has another to start right after it."""
    for frame in frames(sys._getframe()):
        if names := _STARTERS.get((frame.f_globals.get("__name__"), frame.f_code.co_name)):
            started, wanted = map(own_attributes(frame.f_locals.get("self")).get, names)
            return type(started) is list and type(wanted) is int and len(started) + 1 < wanted
    return False


def _batch_of(process: Any) -> Batch:
    """It is forgotten with its last worker's start, and with it the weak references to the owners."""
    if (group := roots.batch_of(process)) is None:
        return Batch()
    return _batches.setdefault(group, Batch()) if more_will_start() else _batches.pop(group, Batch())


def store_for(process: BaseProcess, buffers: list[memoryview]) -> list[Copy]:
    """A stored copy of each buffer that this worker is sent."""
    batch = _batch_of(process)
    leases = [_lease_for(data, batch) for data in buffers]
    hold("buffers", leases, holder_of(process))
    return store(buffers, batch, owners=leases)
