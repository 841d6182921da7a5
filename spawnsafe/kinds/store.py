"""Keeps one copy of each large buffer, for workers to map copy-on-write.

A stored copy is never written again, since a running worker would see that through its map.
A buffer that has changed gets a new copy, and the old one goes when its last worker does.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import weakref
from collections import Counter

from spawnsafe.system.anonymous import AnonymousFile
from spawnsafe.system.weakly import at_fork

_MOST_SEGMENTS = 16  # each costs a worker two descriptors


class Segment:
    """The buffers that were stored for one worker."""

    def __init__(self) -> None:
        self.file = AnonymousFile()
        self.size = self.live = 0  # bytes stored, and how many of them are still held
        self._memory: memoryview | None = None

    def holds(self, offset: int, data: memoryview) -> bool:
        if self._memory is None or len(self._memory) < offset + len(data):
            self._memory = memoryview(self.file.map())
        return _equal(self._memory[offset : offset + len(data)], data)


class Copy:
    """It can be used again for as long as something holds it."""

    length = 0

    def __init__(self, segment: Segment, data: memoryview) -> None:
        self.segment = segment
        self.offset, self.length = segment.file.append(data), len(data)
        segment.size += self.length
        segment.live += self.length

    def __del__(self) -> None:
        self.segment.live -= self.length


# What has been stored for workers that start together, and so needs no comparison for the next of them.
# It keeps each buffer alive, so that no other can take its place in memory.
Batch = dict[tuple, tuple[Copy, memoryview]]

_copies: weakref.WeakValueDictionary[tuple, Copy] = weakref.WeakValueDictionary()
_segments: weakref.WeakSet[Segment] = weakref.WeakSet()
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


def _place_of(data: memoryview) -> tuple[int, int]:
    """Where to look for an earlier copy. Only a comparison says whether that is still good."""
    if not data.readonly:
        return ctypes.addressof(ctypes.c_char.from_buffer(data)), len(data)
    numpy = sys.modules.get("numpy")
    return numpy.frombuffer(data, "B").ctypes.data if numpy else id(data.obj), len(data)


def segments_to_offer() -> list[Segment]:
    """A new segment, and those whose copies may be used again. One that is mostly dead is given up."""
    with _storing:
        if len(_segments) >= _MOST_SEGMENTS:
            _segments.clear()
        return [Segment(), *(each for each in _segments if 2 * each.live >= each.size)]


def store(buffers: list[memoryview], segments: list[Segment], batch: Batch) -> list[Copy]:
    """A copy of each buffer as it is now, in one of the segments. New copies go into the first."""
    with _storing:
        copies, uses, taken = [], Counter[tuple](), set[int]()
        for data in buffers:
            uses[place := _place_of(data)] += 1  # two buffers that are sent apart must not become one memory
            key = place, uses[place]
            # A buffer that is made for each pickle, as pandas does, is known only by its length and its turn.
            uses[len(data),] += 1
            by_order = len(data), uses[len(data),]
            copy = batch[key][0] if key in batch else _copies.get(key) or _copies.get(by_order)
            copy = None if id(copy) in taken else copy
            is_there = copy is not None and copy.segment in segments
            if not (copy and is_there and (key in batch or copy.segment.holds(copy.offset, data))):
                copy = _copies[key] = Copy(segments[0], data)
                _segments.add(copy.segment)
            batch[key] = copy, data
            _copies[by_order] = copy
            taken.add(id(copy))
            copies.append(copy)
        return copies


def _forget_in_child() -> None:
    global _storing
    _storing = threading.Lock()
    _segments.clear()


at_fork(after_in_child=_forget_in_child)
