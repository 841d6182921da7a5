"""Keeps one copy of each large buffer, for workers to map copy-on-write.

A stored copy is never written again, since a running worker would see that through its map.
A buffer that has changed gets a new copy, and the old one goes when its last worker does.

No reference to a buffer's owner is kept, not even a weak one, as NumPy would then refuse to resize it.
A copy lives as long as a keeper does: the dataset, or else the Process, that it was last sent with.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections import Counter
from multiprocessing.process import BaseProcess

from spawnsafe.kinds.arrays import bases
from spawnsafe.system.anonymous import AnonymousFile
from spawnsafe.system.weakly import at_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_SEGMENTS = 16  # each costs a worker two descriptors


class Segment:
    """The buffers that were stored for one worker."""

    def __init__(self) -> None:
        self.file = AnonymousFile()
        self.size = 0
        self._memory: memoryview | None = None

    def holds(self, offset: int, data: memoryview) -> bool:
        if self._memory is None:
            self._memory = memoryview(self.file.map())
        return _equal(self._memory[offset : offset + len(data)], data)


class Copy:
    def __init__(self, segment: Segment, data: memoryview) -> None:
        self.segment, self.offset, self.length = segment, segment.file.append(data), len(data)
        segment.size += len(data)


_copies: weakref.WeakValueDictionary[tuple, Copy] = weakref.WeakValueDictionary()
_kept: dict[int, tuple[weakref.ref, list[Copy]]] = {}  # by the id of their keeper
# While a batch of workers is being started: the owners whose buffers have been compared for it.
_compared: weakref.WeakKeyDictionary[Any, dict[tuple, weakref.ref]] = weakref.WeakKeyDictionary()
_storing = threading.Lock()


def _equal(stored: memoryview, data: memoryview) -> bool:
    """Whether two buffers hold the same bytes.

    It uses memcmp on two threads, since ctypes lets go of the GIL. A memoryview compares item by item.
    """
    if data.readonly:
        step = 1 << 18
        return all(
            bytearray(data[at : at + step]) == stored[at : at + step] for at in range(0, len(data), step)
        )
    import ctypes

    memcmp = (ctypes.cdll.msvcrt if os.name == "nt" else ctypes.CDLL(None)).memcmp
    memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
    first, second = (ctypes.addressof(ctypes.c_char.from_buffer(each)) for each in (stored, data))
    half = len(data) // 2 if len(data) > 1 << 24 else 0
    differences = []
    helper = threading.Thread(target=lambda: differences.append(memcmp(first, second, half)))
    if half:
        helper.start()
    try:
        differences.append(memcmp(first + half, second + half, len(data) - half))
    finally:
        if half:
            helper.join()
    return not any(differences)


def _place_of(data: memoryview) -> int:
    """Where to look for an earlier copy. Only a comparison says whether that is still good."""
    if numpy := sys.modules.get("numpy"):
        return int(numpy.frombuffer(data, "B").__array_interface__["data"][0])
    return id(data.obj)


def _give_up_sparse_segments() -> None:
    """Forgets segments that are mostly dead, or too many. What lives in them is stored again when sent."""
    copies, live = dict(_copies), Counter[Segment]()
    for copy in copies.values():
        live[copy.segment] += copy.length
    for key, copy in copies.items():
        if len(live) >= _MOST_SEGMENTS or 2 * live[copy.segment] < copy.segment.size:
            del _copies[key]
    if len(live) >= _MOST_SEGMENTS:
        _kept.clear()


def _has_ended(keeper: Any) -> bool:
    if not issubclass(type(keeper), BaseProcess):
        return False
    return keeper._closed or getattr(keeper._popen, "returncode", None) is not None


def _keep(copies: list[Copy], keeper: object) -> None:
    """Lets `keeper` hold these in place of what it held, and releases what ended processes hold."""
    for key, (reference, _) in list(_kept.items()):
        if _has_ended(reference()):
            _kept.pop(key, None)
    key, forget = id(keeper), _kept.pop  # the callback may run while the module is torn down
    _kept[key] = weakref.ref(keeper, lambda _: forget(key, None)), copies


def store(buffers: list[memoryview], keeper: object, batch: object, *, ends_batch: bool) -> list[Copy]:
    """A copy of each buffer as it is now. Workers of one batch need only one comparison between them."""
    with _storing:
        _give_up_sparse_segments()
        compared = {} if batch is None else _compared.setdefault(batch, {})
        segment, copies, uses = None, [], Counter[tuple]()
        for data in buffers:
            span = _place_of(data), len(data)
            uses[span] += 1  # two views of one array must not become one memory
            key = (*span, uses[span])
            owner = next((each for each in reversed(bases(data)[1:]) if type(each).__weakrefoffset__), None)
            is_compared = owner is not None and key in compared and compared[key]() is owner
            copy = _copies.get(key)
            if copy is None or not (is_compared or copy.segment.holds(copy.offset, data)):
                copy = _copies[key] = Copy(segment := segment or Segment(), data)
            if owner is not None:
                compared[key] = weakref.ref(owner)
            copies.append(copy)
        if batch is not None and ends_batch:
            del _compared[batch]
        _keep(copies, keeper)
        return copies


def _forget_in_child() -> None:
    global _storing
    _storing = threading.Lock()
    _copies.clear()
    _kept.clear()
    _compared.clear()


at_fork(after_in_child=_forget_in_child)
