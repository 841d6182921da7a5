"""Memory maps: which file is behind one, whether it is shared, and how a worker maps it again."""

from __future__ import annotations

import gc
import os
import stat
import sys
from bisect import bisect_right
from contextlib import suppress

from spawnsafe.kinds import files
from spawnsafe.kinds.kind import Call, SendContext, Unmovable
from spawnsafe.system import handover

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Record = tuple[int, int, list[str]]  # first address, end, and: permissions, offset, device, inode, path

_KERNELS_LIST = "/proc/self/maps"
_blocks: list[object] = []


def is_map(obj: object) -> bool:
    return issubclass(type(obj), getattr(sys.modules.get("mmap"), "mmap", ()))


def address_of(buffer: Any) -> int:
    numpy = sys.modules["numpy"]
    array = buffer if issubclass(type(buffer), numpy.ndarray) else numpy.frombuffer(buffer, "B")
    return int(array.__array_interface__["data"][0])


def _shown(memory: Any, field: str) -> str:
    """A field that a map tells in its repr alone."""
    return str(sys.modules["mmap"].mmap.__repr__(memory).partition(f"{field}=")[2].split(",")[0].rstrip(">"))


def _records() -> list[Record]:
    """The process's maps in order. Where the kernel has no list, the shared ones that Python has made."""
    if os.path.exists(_KERNELS_LIST):
        with open(_KERNELS_LIST, errors="surrogateescape") as lines:
            rows = [line.rstrip("\n").split(maxsplit=5) for line in lines]
        return [(int(row[0].split("-")[0], 16), int(row[0].split("-")[1], 16), row[1:]) for row in rows]
    import ctypes

    shared = ("ACCESS_WRITE", "ACCESS_DEFAULT")
    found = [each for each in gc.get_objects() if is_map(each) and _shown(each, "access") in shared]
    starts = {ctypes.addressof(ctypes.c_char.from_buffer(each)): len(each) for each in found}
    return [(start, start + length, ["rw-s"]) for start, length in sorted(starts.items())]


def _record_at(address: int, context: SendContext | None) -> Record | None:
    known = context.shared if context else {}
    records = known[_records] if _records in known else known.setdefault(_records, _records())
    index = bisect_right(records, address, key=lambda record: record[0]) - 1
    return records[index] if index >= 0 and address < records[index][1] else None


def is_written_jointly(address: int, context: SendContext | None) -> bool:
    """Whether a forked worker's write to this address would be seen by its parent."""
    record = _record_at(address, context)
    return record is not None and record[2][0][1] == "w" and record[2][0].endswith("s")


def is_shared_map(memory: Any, context: SendContext | None) -> bool:
    if not os.path.exists(_KERNELS_LIST):
        return _shown(memory, "access") in ("ACCESS_WRITE", "ACCESS_DEFAULT")
    return not memoryview(memory).readonly and is_written_jointly(address_of(memory), context)


def send(memory: Any, path: str | None, context: SendContext) -> Call:
    """A call that maps the same bytes of the same file. `path` is the file's, if the caller knows it."""
    record = _record_at(address := address_of(memory), context) if os.path.exists(_KERNELS_LIST) else None
    if record is not None and record[2][0].endswith("s"):
        path, offset = record[2][-1], int(record[2][1], 16) + address - record[0]
    elif record is None and path is not None:
        offset = int(_shown(memory, "offset"))
    elif record is None and (block := _shared_block(memory)):
        return Call(_block_memory, block)
    elif record is None and (fd := _descriptor_behind(memory)) is not None:
        source = -1 if context.dry else handover.Descriptor(fd)
        return Call(_map, source, len(memory), int(_shown(memory, "offset")), not memoryview(memory).readonly)
    else:
        raise Unmovable("it views a memory map that a worker cannot open")
    identity = files.identify(path)
    if (identity[2] != int(record[2][3])) if record else (os.path.getsize(path) != memory.size()):
        raise Unmovable("the file behind its memory map has been replaced")
    writable = not memoryview(memory).readonly
    opened: object = identity
    if not context.dry and _may_hold_open(context):
        file = open(path, "r+b" if writable else "rb", buffering=0)
        handover.hold_until_started(file)
        opened = handover.Descriptor(file.fileno())
    return Call(_map, opened, len(memory), offset, writable)


def _descriptor_behind(memory: Any) -> int | None:
    """A map keeps its file open. So if just one open file has its size, that is the one."""
    import mmap

    found = {}
    for fd in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError, ValueError):
            status = os.fstat(fd)
            if stat.S_ISREG(status.st_mode) and status.st_size == memory.size():
                access = mmap.ACCESS_READ if memoryview(memory).readonly else mmap.ACCESS_WRITE
                mmap.mmap(fd, 1, access=access).close()  # it must be open in the right mode
                found[status.st_dev, status.st_ino] = fd
    return found.popitem()[1] if len(found) == 1 else None


def _may_hold_open(context: SendContext) -> bool:
    """A few files go as descriptors, which outlive their deletion. Many would exhaust the limit."""
    context.shared[_may_hold_open] = count = context.shared.get(_may_hold_open, 0) + 1
    return bool(count <= 4)


def _map(source: int | files.Identity, length: int, offset: int, writable: bool) -> Any:
    import mmap

    flags = os.O_RDWR if writable else os.O_RDONLY
    fd = source if isinstance(source, int) else os.open(files.verify(source), flags)
    try:
        return mmap.mmap(
            fd, length, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ, offset=offset
        )
    finally:
        os.close(fd)


def _shared_block(memory: object) -> Any:
    cls = getattr(sys.modules.get("multiprocessing.shared_memory"), "SharedMemory", None)
    return next(
        (each for each in gc.get_objects() if type(each) is cls and each.buf and each.buf.obj is memory), None
    )


def _block_memory(block: Any) -> Any:
    _blocks.append(block)  # a block unmaps its memory when it is collected
    return block.buf
