"""Keeps one copy of each large buffer, for workers to map copy-on-write.

A stored copy is never written again, since a running worker would see that through its map.
A buffer that has changed gets a new copy, and the old one goes when its last worker does.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import Counter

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
        self.size = self.live = 0  # bytes stored, and how many of them are still current
        self.keys: set[tuple] = set()
        self._memory: memoryview | None = None

    def holds(self, offset: int, data: memoryview) -> bool:
        if self._memory is None:
            self._memory = memoryview(self.file.map())
        return _equal(self._memory[offset : offset + len(data)], data)


class Copy:
    def __init__(self, segment: Segment, data: memoryview) -> None:
        self.segment, self.offset, self.length = segment, segment.file.append(data), len(data)
        self.compared_for: Any = lambda: None  # a weak reference to a batch of workers
        self.source: object = None  # a weak reference, whose callback drops this copy
        segment.size += len(data)
        segment.live += len(data)


_copies: dict[tuple, Copy] = {}
_segments: weakref.WeakSet[Segment] = weakref.WeakSet()  # those that have current copies
_storing = threading.Lock()


def _equal(stored: memoryview, data: memoryview) -> bool:
    """Whether two buffers hold the same bytes.

    It uses memcmp on two threads, since ctypes lets go of the GIL. A memoryview compares item by item.
    """
    if data.readonly or len(data) < 1 << 18:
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


def owner_of(data: memoryview) -> object:
    """The object nearest to the memory that can have a weak reference, if any."""
    return next((each for each in reversed(bases(data)[1:]) if type(each).__weakrefoffset__), None)


def _is_current(copy: Copy, data: memoryview, batch: object) -> bool:
    return (batch is not None and copy.compared_for() is batch) or copy.segment.holds(copy.offset, data)


def _drop(key: tuple, copies: dict[tuple, Copy] = _copies) -> None:
    """Forgets a copy.

    A segment that is mostly dead is given up, and what lives in it is stored again when next sent.
    """
    if (dead := copies.pop(key, None)) is not None:
        segment = dead.segment
        segment.keys.discard(key)
        segment.live -= dead.length
        while 2 * segment.live < segment.size and segment.keys:
            copies.pop(segment.keys.pop(), None)


def store(
    buffers: list[memoryview], batch: object, segment: Segment | None = None, owners: list | None = None
) -> list[Copy]:
    """A copy of each buffer as it is now. Workers of one batch need only one comparison between them.

    New copies go into the segment, or else into a new one. Each is kept as long as its buffer's owner lives,
    or what stands in for that in `owners`.
    """
    with _storing:
        if len(_segments) >= _MOST_SEGMENTS:
            _forget()
        copies, uses = [], Counter[tuple]()
        for data, owner in zip(buffers, owners or map(owner_of, buffers), strict=True):
            uses[id(owner), len(data)] += 1  # two views of one array must not become one memory
            key = id(owner), len(data), uses[id(owner), len(data)]
            copy = _copies.get(key)
            if copy is None or not _is_current(copy, data, batch):
                _drop(key)
                copy = Copy(segment := segment or Segment(), data)
                if owner is not None:
                    copy.source = weakref.ref(owner, lambda _, key=key: _drop(key))  # type: ignore[misc]
                    _copies[key] = copy
                    segment.keys.add(key)
                    _segments.add(segment)
            if batch is not None:
                copy.compared_for = weakref.ref(batch)
            copies.append(copy)
        return copies


def _forget() -> None:
    for segment in _segments:
        segment.keys.clear()
    _segments.clear()
    _copies.clear()


def _forget_in_child() -> None:
    global _storing
    _storing = threading.Lock()
    _forget()


at_fork(after_in_child=_forget_in_child)
