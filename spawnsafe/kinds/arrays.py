"""NumPy arrays. A view of shared memory pickles, but silently as a copy."""

from __future__ import annotations

import sys

from spawnsafe.kinds import maps
from spawnsafe.kinds.kind import DIFFERS, FINE, Call, Kind, SendContext, Unmovable
from spawnsafe.kinds.processes import is_shared_ctypes
from spawnsafe.program.ownership import class_module
from spawnsafe.report.outcomes import REFUSED
from spawnsafe.system import settings
from spawnsafe.system.handover import spawning_popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_LARGE = 1 << 26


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


def _memmap_of(chain: list[Any]) -> Any:
    return next((each for each in reversed(chain) if getattr(each, "_mmap", None) is chain[-1]), None)


def views_shared_memory(array: Any, context: SendContext | None = None) -> bool:
    if (context and not context.starting and not context.inheriting) or array.base is None or not array.size:
        return False  # on a queue or in a task, fork sends a copy too
    chain = bases(array)
    owner = chain[-1]
    if maps.is_map(owner):
        return maps.is_shared_map(owner, context)
    return owner.is_shared() if is_tensor(owner) else is_shared_ctypes(owner)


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
        start = maps.address_of(owner)
    if maps.is_map(owner):
        memory = context.shared.get(id(owner)) or context.shared.setdefault(
            id(owner), maps.send(owner, getattr(_memmap_of(chain), "filename", None), context)
        )
    layout = array.shape, array.dtype, maps.address_of(array) - start, array.strides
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
        or not maps.is_map((chain := bases(array))[-1])
    ):
        return False
    try:
        return memoryview(chain[-1]).readonly and bool(_carry_view(array, context))
    except (Unmovable, OSError):
        return False


def _is_large_map(array: Any, context: SendContext) -> bool:
    is_copied = not settings.fix and spawning_popen() is not None
    return is_copied and array.nbytes >= _LARGE and _can_map_again(array, context)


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
        "large memory map",
        "numpy.ndarray",
        when=_is_large_map,
        why=lambda array: f"spawn copies all {array.nbytes >> 20:,} MB of it into each worker's memory",
        fix="send the file's path, and open the map in the worker",
        carry=_carry_view,
        parts=lambda array: (),
        plain_python=DIFFERS,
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
]
