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
    from collections.abc import Callable
    from typing import Any

    # The first address and the end, then: permissions, offset, device, inode, path; or permissions and a map.
    Record = tuple[int, int, list[Any]]

_KERNELS_LIST = "/proc/self/maps" if os.name == "posix" else ""  # Wine would show its own
_NO_FILE = "it views a memory map that a worker cannot open"
_WRITTEN_JOINTLY = ("ACCESS_WRITE", "ACCESS_DEFAULT")
_MAKERS = (  # classes, each with the attribute that holds its map
    ("numpy", "memmap", "_mmap"),
    ("multiprocessing.heap", "Arena", "buffer"),
    ("multiprocessing.shared_memory", "SharedMemory", "_mmap"),
)
_kept: list[object] = []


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

    records: list[Record] = []
    for each in filter(is_map, gc.get_objects()):
        if (access := _shown(each, "access")) in _WRITTEN_JOINTLY:
            start = ctypes.addressof(ctypes.c_char.from_buffer(each))
            records.append((start, start + len(each), ["rw-s", each]))
        elif access == "ACCESS_READ" and "numpy" in sys.modules:
            records.append((start := address_of(each), start + len(each), ["r--s", each]))
    return sorted(records, key=lambda record: record[0])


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
        return _shown(memory, "access") in _WRITTEN_JOINTLY
    return not memoryview(memory).readonly and is_written_jointly(address_of(memory), context)


def is_anonymous(memory: Any) -> bool:
    """Whether forked processes share this map, although no file leads to it."""
    import ctypes

    if memory.closed or memoryview(memory).readonly:
        return False
    record = _record_at(ctypes.addressof(ctypes.c_char.from_buffer(memory)), None)
    return record is not None and record[2][0].endswith("s") and record[2][-1] == "/dev/zero (deleted)"


def send(memory: Any, context: SendContext) -> Call:
    """A call that maps the same bytes of the same file."""
    if (key := ("map", id(memory))) not in context.shared:
        context.shared[key] = _send(memory, context), memory
    return context.shared[key][0]


def _send(memory: Any, context: SendContext) -> Call:
    length, writable = len(memory), not memoryview(memory).readonly
    if os.path.exists(_KERNELS_LIST):
        record = _shared_record(address := address_of(memory), context)
        return _send_file(
            _file_of(record), length, int(record[2][1], 16) + address - record[0], writable, context
        )
    if _makers not in context.shared:
        context.shared[_makers] = _makers()
    maker = context.shared[_makers].get(id(memory))
    if maker is not None and not hasattr(maker, "filename"):
        return Call(_memory_of, maker)
    try:
        size = memory.size()
    except (OSError, ValueError):
        raise Unmovable(_NO_FILE) from None
    path = getattr(maker, "filename", None) or (_windows_path(memory) if os.name == "nt" else None)
    is_named = path and os.path.exists(path) and os.path.getsize(path) == size
    # A map keeps its file open. So if just one open file has its size, that is the one.
    file = str(path) if is_named else _open_file(lambda status: status.st_size == size, writable)
    return _send_file(file, length, int(_shown(memory, "offset")), writable, context)


def _windows_path(memory: Any) -> str | None:
    import ctypes

    start = address_of(memory)
    kernel, name = sys.modules["ctypes"].WinDLL("kernel32"), ctypes.create_unicode_buffer(1 << 15)
    if not kernel.K32GetMappedFileNameW(ctypes.c_void_p(-1), ctypes.c_void_p(start), name, len(name)):
        return None
    # The kernel's name for it starts with a device, or else with the folder that holds the drive letters.
    return name.value[4:] if name.value.startswith("\\??\\") else rf"\\?\GLOBALROOT{name.value}"


def shared_place(address: int, context: SendContext) -> tuple[Call, int] | None:
    """A call that maps the shared region around the address, and the offset in it, if there is one."""
    try:
        start, end, fields = record = _shared_record(address, context)
        if is_map(fields[1]):
            return send(fields[1], context), address - start
        if (key := ("region", start)) not in context.shared:
            file, offset = _file_of(record), int(fields[1], 16)
            if not stat.S_ISREG((status := os.stat(file)).st_mode):
                return None  # a driver's memory
            length = min(end - start, status.st_size - offset)
            context.shared[key] = _send_file(file, length, offset, fields[0][1] == "w", context)
    except (Unmovable, OSError):
        return None
    return context.shared[key], address - start


def _shared_record(address: int, context: SendContext) -> Record:
    if (record := _record_at(address, context)) is None or not record[2][0].endswith("s"):
        raise Unmovable(_NO_FILE)
    return record


def _file_of(record: Record) -> str | int:
    """Its path or, once that leads elsewhere, a descriptor that this process still has for it."""
    permissions, _, device, inode, *path = record[2]
    if path and os.path.exists(path[0]) and os.stat(path[0]).st_ino == int(inode):
        return path[0]
    identity = os.makedev(*(int(part, 16) for part in device.split(":"))), int(inode)
    return _open_file(lambda status: (status.st_dev, status.st_ino) == identity, permissions[1] == "w")


def _open_file(is_it: Callable[[os.stat_result], bool], writable: bool) -> int:
    """A descriptor of the one open file that passes the test."""
    import mmap

    found = {}
    for fd in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.fstat(fd)).st_mode) and is_it(status):
                access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
                mmap.mmap(fd, 1, access=access).close()  # it must be open in the right mode
                found[status.st_dev, status.st_ino] = fd
    if len(found) != 1:
        raise Unmovable(_NO_FILE)
    return found.popitem()[1]


def _send_file(file: str | int, length: int, offset: int, writable: bool, context: SendContext) -> Call:
    source: object
    if isinstance(file, int):
        source = -1 if context.dry else handover.Descriptor(file)
    elif not context.dry and _may_hold_open(context):
        handover.hold_until_started(opened := open(file, "r+b" if writable else "rb", buffering=0))
        source = handover.Descriptor(opened.fileno())
    else:
        source = files.identify(file)
    return Call(_map, source, length, offset, writable)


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


def _makers() -> dict[int, Any]:
    """By a map's id, the object that has made it, and so knows its file or how to send it."""
    fields = {id(getattr(sys.modules.get(module), name, None)): field for module, name, field in _MAKERS}
    found = (each for each in gc.get_objects() if id(type(each)) in fields)
    return {id(vars(each).get(fields[id(type(each))])): each for each in found}


def _memory_of(maker: Any) -> Any:
    _kept.append(maker)  # a block unmaps its memory when it is collected
    return maker.buffer if hasattr(maker, "buffer") else maker.buf
