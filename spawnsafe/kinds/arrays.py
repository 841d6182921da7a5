"""NumPy arrays and torch tensors. A view of shared memory pickles, but silently as a copy."""

from __future__ import annotations

import gc
import os
import sys

from spawnsafe.kinds import files
from spawnsafe.kinds.kind import DIFFERS, FINE, Call, Kind, SendContext, Unmovable
from spawnsafe.kinds.processes import is_shared_ctypes
from spawnsafe.program.ownership import class_module, dotted_name, mro
from spawnsafe.report.outcomes import REFUSED
from spawnsafe.system import handover

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction


def is_array(obj: object) -> bool:
    return "numpy" in sys.modules and issubclass(type(obj), sys.modules["numpy"].ndarray)


def is_tensor(obj: object) -> bool:
    return issubclass(type(obj), getattr(sys.modules.get("torch"), "Tensor", ()))


def bases(array: Any) -> list[Any]:
    """The array and all that it is a view of. The last one owns the memory."""
    chain = [array]
    while True:
        last = chain[-1]
        base = last.obj if type(last) is memoryview else last.base if is_array(last) else None
        if base is None:
            return chain
        chain.append(base)


def _address(buffer: Any) -> int:
    numpy = sys.modules["numpy"]
    array = buffer if is_array(buffer) else numpy.frombuffer(buffer, "B")
    return int(array.__array_interface__["data"][0])


def _memmap_of(chain: list[Any]) -> Any:
    return next((each for each in reversed(chain) if getattr(each, "_mmap", None) is chain[-1]), None)


def _is_map(owner: object) -> bool:
    return "mmap.mmap" in map(dotted_name, mro(type(owner)))


def views_shared_memory(array: Any, context: SendContext | None = None) -> bool:
    if (context and not context.starting and not context.inheriting) or array.base is None or not array.size:
        return False  # on a queue or in a task, fork sends a copy too
    chain = bases(array)
    owner = chain[-1]
    if _is_map(owner):
        return not memoryview(owner).readonly and getattr(_memmap_of(chain), "mode", None) != "c"
    return owner.is_shared() if is_tensor(owner) else is_shared_ctypes(owner)


def _mapping(owner: Any) -> list[str] | None:
    """The kernel's record of a map: permissions, offset, device, inode and path."""
    if not os.path.exists("/proc/self/maps"):
        return None
    address = _address(owner)
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        for line in maps:
            span, *fields = line.rstrip("\n").split(maxsplit=5)
            low, high = (int(bound, 16) for bound in span.split("-"))
            if low <= address < high:
                fields[1] = str(int(fields[1], 16) + address - low)
                return fields
    return None


def _send_map(chain: list[Any], context: SendContext) -> Call:
    import mmap

    owner, memmap = chain[-1], _memmap_of(chain)
    record = _mapping(owner)
    if record is not None and record[0].endswith("s"):
        path, offset = record[-1], int(record[1])
    elif record is None and memmap is not None:
        path, offset = memmap.filename, memmap.offset - memmap.offset % mmap.ALLOCATIONGRANULARITY
    elif record is None and (block := _shared_block(owner)):
        return Call(_block_memory, block)
    else:
        raise Unmovable("it views a memory map that a worker cannot open")
    identity = files.identify(path)
    if (identity[2] != int(record[3])) if record else (os.path.getsize(path) != owner.size()):
        raise Unmovable("the file behind its memory map has been replaced")
    writable, fd = not memoryview(owner).readonly, None
    if not context.dry:  # opened now, as the file may be deleted before the worker is up
        file = open(path, "r+b" if writable else "rb", buffering=0)
        handover.hold_until_started(file)
        fd = handover.Descriptor(file.fileno())
    return Call(_map, fd, len(owner), offset, writable)


def _shared_block(owner: object) -> Any:
    cls = getattr(sys.modules.get("multiprocessing.shared_memory"), "SharedMemory", None)
    return next(
        (each for each in gc.get_objects() if type(each) is cls and each.buf and each.buf.obj is owner), None
    )


_blocks: list[object] = []


def _block_memory(block: Any) -> Any:
    _blocks.append(block)  # a block unmaps its memory when it is collected
    return block.buf


def _map(fd: int, length: int, offset: int, writable: bool) -> Any:
    import mmap

    try:
        return mmap.mmap(
            fd, length, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ, offset=offset
        )
    finally:
        os.close(fd)


def _carry_view(array: Any, context: SendContext) -> Reduction:
    if not context.starting:
        raise Unmovable("shared memory can be handed to a process only while that process starts")
    if class_module(type(array)).partition(".")[0] != "numpy" or type(array).__name__ == "MaskedArray":
        raise Unmovable("it is a subclass of ndarray that views shared memory")
    chain = bases(array)
    memory = owner = chain[-1]
    if is_tensor(owner):
        memory, start = Call(_tensor_memory, owner), owner.untyped_storage().data_ptr()
    else:
        start = _address(owner)
    if _is_map(owner):
        memory = context.shared.get(id(owner)) or context.shared.setdefault(
            id(owner), _send_map(chain, context)
        )
    layout = array.shape, array.dtype, _address(array) - start, array.strides
    extras = {
        name: getattr(array, name)
        for name in ("filename", "offset", "mode")
        if type(array).__name__ == "memmap"
    }
    return _view, (type(array), memory, layout, array.flags.writeable, extras)


def _tensor_memory(tensor: Any) -> Any:
    import torch

    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()


def _view(cls: Any, memory: Any, layout: tuple, writable: bool, extras: dict) -> Any:
    import numpy

    shape, dtype, offset, strides = layout
    view = numpy.ndarray.__new__(cls, shape, dtype, memory, offset, strides)
    if extras:
        vars(view).update(extras, _mmap=memory)
    if not writable:
        view.flags.writeable = False
    return view


def _can_map_again(array: Any, context: SendContext) -> bool:
    if (
        not context.starting
        or array.base is None
        or not array.size
        or not _is_map((chain := bases(array))[-1])
    ):
        return False
    try:
        _carry_view(array, context)
    except (Unmovable, OSError):
        return False
    return memoryview(chain[-1]).readonly


def is_shared_tensor(obj: Any) -> bool:
    is_made = is_tensor(obj) and "Uninitialized" not in type(obj).__name__
    return is_made and obj.device.type == "cpu" and str(obj.layout) == "torch.strided" and obj.is_shared()


KINDS = [
    Kind(
        "shared array view",
        "numpy.ndarray",
        when=views_shared_memory,
        why="it views shared memory but pickles as a copy, so neither side sees the other's writes",
        fix="send the shared array or the file's path, and make the view in the worker",
        carry=_carry_view,
        parts=lambda array: (),
        plain_python=DIFFERS,
        otherwise=REFUSED,
        traits="subclass reducer",
    ),
    Kind(
        "shared array view",
        "numpy.ndarray",
        when=_can_map_again,
        carry=_carry_view,
        parts=lambda array: (),
        plain_python=FINE,
        traits="subclass reducer",
    ),
    Kind(
        "tensor in a graph",
        "torch.Tensor",
        when=lambda tensor, context: (
            type(tensor) in context.table and tensor.requires_grad and not tensor.is_leaf
        ),
        why="it was computed from a parameter, and its autograd graph cannot cross processes",
        fix="send tensor.detach(), or compute it in the worker;"
        " for weight_norm use torch.nn.utils.parametrizations",
        traits="reducer",
    ),
]
