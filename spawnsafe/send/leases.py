"""Decides how long the stored copies of a payload's buffers are kept, and when they need no comparison.

They cannot follow their originals' lives, as NumPy refuses to resize an array that has even a weak reference.
So they are held by the dataset, or else the Process, that they were last sent with.
"""

from __future__ import annotations

import sys
import weakref
from multiprocessing.process import BaseProcess

from spawnsafe.kinds.arrays import is_array
from spawnsafe.kinds.store import Batch, Copy, Segment, segments_to_offer, store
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

_held: dict[tuple[int, str], tuple[weakref.ref, list[Any]]] = {}  # by their holder's id, and what they are
_batches: weakref.WeakKeyDictionary[Any, Batch] = weakref.WeakKeyDictionary()


def holder_of(process: Any) -> object:
    """A dataset outlives the workers of each epoch."""
    dataset = roots.dataset_of(process) if roots.is_loader_worker(process) else None
    return dataset if type(dataset).__weakrefoffset__ and not is_array(dataset) else process


def _has_ended(holder: Any) -> bool:
    if not issubclass(type(holder), BaseProcess):
        return False
    return holder._closed or getattr(holder._popen, "returncode", None) is not None


def hold(what: str, things: list[Any], holder: object) -> None:
    """Lets `holder` hold these in place of what it held, and releases what ended processes hold."""
    for key, (reference, _) in list(_held.items()):
        if _has_ended(reference()):
            _held.pop(key, None)
    key, forget = (id(holder), what), _held.pop  # the callback may run while the module is torn down
    _held[key] = weakref.ref(holder, lambda _: forget(key, None)), things


def more_will_start() -> int:
    """How many more workers the pool or DataLoader that is starting this one will start right after it."""
    for frame in frames(sys._getframe()):
        if names := _STARTERS.get((frame.f_globals.get("__name__"), frame.f_code.co_name)):
            started, wanted = map(own_attributes(frame.f_locals.get("self")).get, names)
            return max(0, wanted - len(started) - 1) if type(started) is list and type(wanted) is int else 0
    return 0


def _batch_of(process: Any) -> Batch:
    """It is forgotten with its last worker's start, and with it the references to the buffers."""
    if (group := roots.batch_of(process)) is None:
        return {}
    return _batches.setdefault(group, {}) if more_will_start() else _batches.pop(group, {})


def store_for(process: Any, buffers: list[memoryview], segments: list[Segment] | None = None) -> list[Copy]:
    """A stored copy of each buffer that this worker is sent."""
    copies = store(buffers, segments or segments_to_offer(), _batch_of(process))
    hold("memory" if segments else "buffers", copies, holder_of(process))
    return copies
