"""NumPy arrays. Each pickles as a copy of its own, so a view silently stops being one."""

from __future__ import annotations

import sys

from spawnsafe.kinds import maps, memory
from spawnsafe.kinds.kind import DIFFERS, FINE, Call, Kind, SendContext, Unmovable
from spawnsafe.kinds.processes import is_shared_ctypes
from spawnsafe.program.ownership import defining_class, own_attributes
from spawnsafe.report.outcomes import REFUSED
from spawnsafe.system import settings
from spawnsafe.system.handover import spawning_popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_LARGE = 1 << 26
_HOOKS = ("__reduce_ex__", "__reduce__", "__setstate__")


def is_array(obj: object) -> bool:
    return "numpy" in sys.modules and issubclass(type(obj), sys.modules["numpy"].ndarray)


def is_tensor(obj: object) -> bool:
    return issubclass(type(obj), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_shared_tensor(obj: Any) -> bool:
    is_made = is_tensor(obj) and "Uninitialized" not in type(obj).__name__
    if not (is_made and obj.device.type == "cpu" and str(obj.layout) == "torch.strided" and obj.is_shared()):
        return False
    storage = obj.untyped_storage()
    return is_in_torchs_shared_memory(storage) or getattr(storage, "filename", True) is not None


def is_in_torchs_shared_memory(storage: Any) -> bool:
    """`is_shared` is also true of any file that torch has mapped, even privately. That has no descriptor."""
    try:
        return storage.is_shared() and storage._get_shared_fd() != -1
    except RuntimeError:  # it is shared by name
        return True


def bases(array: Any) -> list[Any]:
    """The array and all that it is a view of. The last one owns the memory."""
    chain = [array]
    while True:
        last = chain[-1]
        base = last.obj if type(last) is memoryview else last.base if is_array(last) else None
        if base is None:
            return chain
        chain.append(base)


def views_shared_memory(array: Any, context: SendContext | None = None) -> bool:
    if (context and not context.starting and not context.inheriting) or array.base is None or not array.size:
        return False  # on a queue or in a task, fork sends a copy too
    owner = bases(array)[-1]
    if maps.is_map(owner):
        return maps.is_shared_map(owner, context)
    return is_shared_tensor(owner) if is_tensor(owner) else is_shared_ctypes(owner)


def _carry_view(array: Any, context: SendContext) -> Reduction:
    if not context.starting:
        raise Unmovable("shared memory can be handed to a process only while that process starts")
    if not _pickles_as_ndarray(type(array)):
        raise Unmovable("it is a subclass of ndarray that views shared memory, and pickles in its own way")
    if is_tensor(owner := bases(array)[-1]):
        shared, start = Call(_tensor_memory, owner), owner.untyped_storage().data_ptr()
    else:
        shared, start = maps.send(owner, context) if maps.is_map(owner) else owner, maps.address_of(owner)
    return _reduction(array, [(shared, maps.address_of(array) - start, memory.VIEWED)], 0, shared)


def _tensor_memory(tensor: Any) -> Any:
    import torch

    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()


def _pickles_as_ndarray(cls: type) -> bool:
    ndarray = sys.modules["numpy"].ndarray
    return cls is ndarray or all(defining_class(cls, hook) in (ndarray, object, None) for hook in _HOOKS)


def _reduction(array: Any, places: object, number: int, its_map: object = None) -> Reduction:
    """A subclass also keeps its attributes, which plain pickling drops."""
    layout = type(array), array.shape, array.dtype, array.strides, array.flags.writeable
    if type(array) is sys.modules["numpy"].ndarray:
        return memory.array, (places, number, layout)
    attributes = {name: its_map if name == "_mmap" else each for name, each in own_attributes(array).items()}
    return memory.array, (places, number, layout), attributes, None, None, _set_attributes


def _set_attributes(array: Any, attributes: dict) -> None:
    own_attributes(array).update(attributes)


def _is_private(array: Any, context: SendContext) -> bool:
    """Whether a forked worker would have a copy of its bytes, along with all else that views them."""
    return (
        context.sender.replaces_fork
        and array.nbytes > 0
        and not array.dtype.hasobject
        and _pickles_as_ndarray(type(array))
        and _has_usual_reducer(type(array), context)
        and (context.dry or memory.outgoing(array, context) is not None)
    )


def _has_usual_reducer(cls: type, context: SendContext) -> bool:
    return cls not in context.table or str(context.table[cls].__module__).startswith("spawnsafe.fast.")


def _carry_private(array: Any, context: SendContext) -> Reduction:
    if context.dry:
        return _reduction(array, None, 0)
    context.shortcuts[type(array)] = _carry_if_plainly_private
    if array.base is not None and (place := memory.place_apart(array, context.sender)):
        return _reduction(array, [(*place, memory.VIEWED)], 0)
    if not _owns_its_memory(array) and (place := maps.shared_place(maps.address_of(array), context)):
        return _reduction(array, [(*place, memory.VIEWED)], 0)
    outgoing = context.shared[memory.Outgoing]
    return _reduction(array, outgoing, outgoing.add(array))


def _owns_its_memory(array: Any) -> bool:
    """Whether NumPy has allocated it, for this array or for the one that it views."""
    owner = array if array.base is None else array.base
    return is_array(owner) and owner.flags.owndata


def _carry_if_plainly_private(array: Any, context: SendContext) -> Reduction | None:
    return _carry_private(array, context) if _owns_its_memory(array) and _is_private(array, context) else None


def _copies_on_write(frame: Any, context: SendContext) -> bool:
    pandas = sys.modules["pandas"]
    is_new = int(pandas.__version__.partition(".")[0]) >= 3
    keeps_views = context.sender.replaces_fork or context.inheriting
    return keeps_views and (is_new or getattr(pandas.options.mode, "copy_on_write", None) is True)


def _carry_frame(frame: Any, context: SendContext) -> Reduction:
    function, args, state = frame.__reduce_ex__(context.protocol)[:3]
    return function, args, state, None, None, _restore_frame


def _restore_frame(frame: Any, state: dict) -> None:
    """pandas lets frames share memory until one is written, and a pickle loses its record of which do.

    While a shallow copy lives, this frame copies before it writes, and so changes no other.
    """
    import weakref

    frame.__setstate__(state)
    weakref.finalize(frame, id, frame.copy(deep=False)).atexit = False


def _can_map_again(array: Any, context: SendContext) -> bool:
    if not (context.starting and array.size and maps.is_map(owner := bases(array)[-1])):
        return False
    try:
        return memoryview(owner).readonly and bool(_carry_view(array, context))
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
    Kind(
        "private array",
        "numpy.ndarray",
        when=_is_private,
        carry=_carry_private,
        parts=lambda array: ((f".{name}", each) for name, each in own_attributes(array).items()),
        plain_python=FINE,
        traits="subclass reducer",
    ),
    Kind(
        "private array",
        "pandas.core.generic.NDFrame",
        when=_copies_on_write,
        carry=_carry_frame,
        plain_python=FINE,
        traits="subclass",
    ),
]
