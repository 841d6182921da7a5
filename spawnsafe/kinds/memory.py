"""Sends the private memory of arrays and tensors, so that what overlaps in the parent overlaps in the worker.

Which of them overlap is known only when all have been met. So each is pickled as a number, and their bytes
are written afterwards, to files that the worker maps copy-on-write before it loads the first.
"""

from __future__ import annotations

import marshal
import os
import sys
import warnings
from itertools import combinations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from spawnsafe.kinds.kind import Reduction, SendContext, Sender
    from spawnsafe.system.anonymous import AnonymousFile

    # An array or a storage: its lowest address, the end, its number, its first item's address, and itself.
    Member = tuple[int, int, int, int, Any]
    # A member's place in the worker: the memory, the first item's offset in it, and how it is to be read.
    Place = tuple[Any, int, int]

VIEWED, COPIED, PACKED = range(3)  # as it lies; the same, but into memory of its own; without its gaps
SMALLEST_MAPPED = 1 << 12
_SMALLEST_PACKED = 1 << 9
_ALIGNMENT = 16
_PLENTY = 1 << 50
_OVERHEAD = 128  # bytes of padding and of the table, for each member
_MOST_COMPARED_PAIRWISE = 32


def window(address: int, length: int) -> Any:
    """The bytes at an address, not copied. Seen through NumPy, a storage could never again be resized."""
    import ctypes

    return (ctypes.c_char * length).from_address(address or 1)


def read(address: int, length: int) -> bytes:
    import ctypes

    return ctypes.string_at(address, length)


def _member(obj: Any, number: int) -> Member:
    if hasattr(type(obj), "data_ptr"):
        return (first := obj.data_ptr()), first + obj.nbytes(), number, first, obj
    first = obj.ctypes.data
    if obj.flags.forc:
        return first, first + obj.nbytes, number, first, obj
    reaches = [(length - 1) * stride for length, stride in zip(obj.shape, obj.strides, strict=True)]
    below, above = sum(each for each in reaches if each < 0), sum(each for each in reaches if each > 0)
    return first + below, first + above + obj.itemsize, number, first, obj


def _room_in_a_file() -> int:
    """Batch schedulers limit a file's size. Without memfd, the temporary folder's disk does too."""
    room = sys.maxsize
    if sys.platform != "win32":
        import resource

        room = limit if (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) >= 0 else room
    if not hasattr(os, "memfd_create"):
        import shutil
        import tempfile

        room = min(room, shutil.disk_usage(tempfile.gettempdir()).free)
    return room


class Outgoing:
    """The private memory of one payload. It arrives as the list of its members' places."""

    def __init__(self) -> None:
        from spawnsafe.kinds.store import segments_to_offer

        self._segments = segments_to_offer()
        self.members: list[Member] = []
        self.room = _room_in_a_file() // 2  # they may be written twice

    def __reduce__(self) -> Reduction:
        return receive, ([segment.file for segment in self._segments],)

    def add(self, obj: object) -> int:
        """Takes an array or a storage that is not empty, and returns its number."""
        self.members.append(member := _member(obj, number := len(self.members)))
        self.room -= member[1] - member[0] + _OVERHEAD
        return number

    def write(self, sender: Sender) -> None:
        """Stores the large ranges, and ends the first file with the small ones and a table of places.

        If more is pickled afterwards, this is done again, and the worker reads only the last table.
        """
        places: list[Any] = [None] * len(self.members)
        small, large = bytearray(), []
        for start, end, group, manner in _ranges(self.members):
            if end - start >= SMALLEST_MAPPED:
                (data := window(start, end - start)).members = group  # which keep that memory alive
                large.append((memoryview(data).cast("B"), start, group, manner))
                continue
            manner = COPIED if manner == VIEWED and len(group) == 1 else manner
            for _, _, number, first, _ in group:
                places[number] = -1, len(small) + first - start, manner
            small += read(start, end - start) + bytes((start - end) % _ALIGNMENT)
        copies = sender.store([data for data, *_ in large], self._segments) if large else []
        for copy, (_, start, group, manner) in zip(copies, large, strict=True):
            for _, _, number, first, _ in group:
                places[number] = self._segments.index(copy.segment), copy.offset + first - start, manner
        table = marshal.dumps((len(small), places))
        small += table + len(table).to_bytes(8, "little")
        self._segments[0].file.append(memoryview(small))


def outgoing(obj: Any, context: SendContext) -> Outgoing | None:
    """The payload's memory, unless no file can be made that would hold this array or storage too."""
    if Outgoing not in context.shared:
        try:
            context.shared[Outgoing] = memory = context.sender.memory = context.sender.memory or Outgoing()
            context.when_pickled.append(memory.write)
        except OSError:
            context.shared[Outgoing] = None
    if (memory := context.shared[Outgoing]) is None or memory.room > _PLENTY:
        return memory
    start, end = _member(obj, 0)[:2]
    return memory if end - start + _OVERHEAD <= memory.room else None


def place_apart(obj: Any, sender: Any) -> tuple[Any, int] | None:
    """If this array or storage views an array that fast mode sends apart: that, and the offset in it."""
    find = getattr(sender.pickler, "array_apart_around", None)
    array = find(obj) if find else None
    return None if array is None else (array, _member(obj, 0)[3] - array.ctypes.data)


def overlapping(objects: list[Any], sender: Sender) -> list[Any]:
    """Those of these arrays and storages that overlap one another, or what the sender has pickled."""
    members = [_member(obj, -number) for number, obj in enumerate(objects, 1)]
    members = [each for each in members if each[0] < each[1]]
    if not members:
        return []
    groups = _groups(members + (sender.memory.members if sender.memory else []))
    return [
        obj
        for _, _, group in groups
        for _, _, number, _, obj in group
        if number < 0 and (len(group) > 1 or place_apart(obj, sender))
    ]


def _groups(members: list[Member]) -> Iterator[tuple[int, int, list[Member]]]:
    """The members that overlap, directly or through others, with the range that they cover."""
    members.sort()
    group: list[Member] = []
    start, end = members[0][:2]
    for member in members:
        if member[0] >= end:
            yield start, end, group
            start, group = member[0], []
        group.append(member)
        if member[1] > end:
            end = member[1]
    yield start, end, group


def _ranges(members: list[Member]) -> Iterator[tuple[int, int, list[Member], int]]:
    """What to send: each range of addresses, with its members and how they lie in it."""
    for start, end, group in _groups(members) if members else ():
        if _is_mostly_gaps(end - start, group):
            for _, _, number, _, array in group:
                packed = sys.modules["numpy"].array(array, order="C")
                member = _member(packed, number)
                yield member[0], member[1], [member], PACKED
        else:
            yield start - start % _ALIGNMENT, end, group, VIEWED


def _is_mostly_gaps(length: int, group: list[Member]) -> bool:
    """Whether these are arrays that share no item and lie scattered, as a few columns of a wide table do."""
    if length <= _SMALLEST_PACKED or len(group) > _MOST_COMPARED_PAIRWISE:
        return False
    numpy: Any = sys.modules.get("numpy")
    arrays = [obj for *_, obj in group if numpy and issubclass(type(obj), numpy.ndarray)]
    if len(arrays) < len(group) or length <= 2 * sum(array.nbytes for array in arrays):
        return False
    return not any(numpy.may_share_memory(*pair, max_work=10_000) for pair in combinations(arrays, 2))


def receive(files: list[AnonymousFile]) -> list[Place]:
    """In the worker: maps the files that are needed, and closes them all."""
    maps: dict[int, Any] = {0: files[0].map(private=True)}
    whole = memoryview(maps[0])
    end = len(whole) - 8 - int.from_bytes(whole[-8:], "little")
    length, places = marshal.loads(whole[end:-8])
    maps[-1] = whole[end - length : end]
    maps |= {number: files[number].map(private=True) for number in {each[0] for each in places} - maps.keys()}
    for file in files:
        file.close()
    return [(maps[number], offset, manner) for number, offset, manner in places]


def array(places: list[Place], number: int, layout: tuple) -> Any:
    """In the worker: the array at a place."""
    memory, offset, manner = places[number]
    cls, shape, dtype, strides, writable = layout
    ndarray = sys.modules["numpy"].ndarray
    made = ndarray.__new__(cls, shape, dtype, memory, offset, None if manner == PACKED else strides)
    if manner == COPIED and cls is ndarray and made.flags.forc:
        made = made.copy("K")
    if not writable:
        made.flags.writeable = False
    return made


def storage(places: list[Place], number: int, length: int) -> Any:
    """In the worker: the storage at a place. Only a copied one can grow."""
    import torch

    memory, offset, manner = places[number]
    if manner == COPIED:
        return _storage_with(bytes(memory[offset : offset + length]))
    arguments = {"dtype": torch.uint8, "count": length, "offset": offset}
    if not memoryview(memory).readonly:
        return torch.frombuffer(memory, **arguments).untyped_storage()
    with warnings.catch_warnings():  # the parent has been told that torch knows no read-only memory
        warnings.simplefilter("ignore")
        return torch.frombuffer(memory, **arguments).untyped_storage()


def tensor(storage: Any, layout: tuple) -> Any:
    """In the worker: a tensor that is nothing but a view of its storage."""
    dtype, offset, shape, strides = layout
    return sys.modules["torch"].empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)


def small_tensor(data: bytes, layout: tuple) -> Any:
    """In the worker: the same, for one that overlaps nothing, and so has brought its bytes along."""
    return tensor(_storage_with(data), layout)


def _storage_with(data: bytes) -> Any:
    import ctypes

    made = sys.modules["torch"].UntypedStorage(len(data), device="cpu")
    ctypes.memmove(made.data_ptr(), data, len(data))
    return made
