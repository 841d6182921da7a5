"""The arrays and tensors that count as plain data: small ones, and arrays of objects.

Large ones are better off in the store, where no process needs a copy of its own.
"""

from __future__ import annotations

import hashlib
import marshal
import sys
from itertools import chain, compress
from operator import attrgetter, methodcaller

from spawnsafe.kinds import memory
from spawnsafe.kinds.tensors import bare_layout, is_torchs_own, memory_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    # Of some objects of one class: what else there is to compare, and lists of all that they hold.
    # It is None if one of them is not plain.
    Contents = tuple[object, list[list[Any]]] | None
    Reader = Callable[[list[Any]], Contents]

_LARGEST = 1 << 14  # bytes
_LAYOUT = attrgetter("shape", "strides", "flags.num")


def _digest(layouts: Any, contents: Iterable[bytes]) -> bytes:
    """It stands in for a copy of them all."""
    return hashlib.sha256(marshal.dumps(layouts, 2) + b"".join(contents)).digest()


def _is_simple(dtype: Any) -> bool:
    return dtype.kind in "biufcmMSUO" and dtype.isnative and dtype.metadata is None


def _read_arrays(arrays: list[Any], *, replaces_fork: bool) -> Contents:
    """Plain spawn sends each as a separate value. Fix mode does so only if it has memory of its own."""
    dtypes = list(map(attrgetter("dtype"), arrays))
    if not all(map(_is_simple, dict(zip(map(id, dtypes), dtypes, strict=True)).values())):
        return None
    has_objects = list(map(attrgetter("hasobject"), dtypes))
    numeric = [array for array, is_left in zip(arrays, has_objects, strict=True) if not is_left]
    if numeric and max(map(attrgetter("nbytes"), numeric)) > _LARGEST:
        return None
    if not replaces_fork:
        owners = (array if array.base is None else array.base for array in numeric)
        is_plain = all(type(owner) is type(arrays[0]) and owner.flags.owndata for owner in owners)
    else:
        is_plain = all(map(all, map(attrgetter("flags.owndata", "flags.carray"), numeric)))
    if not is_plain:
        return None
    digest = _digest(list(map(_LAYOUT, arrays)), map(methodcaller("tobytes"), numeric))
    held = chain.from_iterable(array.ravel().tolist() for array in compress(arrays, has_objects))
    return (digest, dtypes), [list(held)]


def _read_tensors(tensors: list[Any]) -> Contents:
    if None in (layouts := list(map(bare_layout, tensors))):
        return None
    storages = list(map(methodcaller("untyped_storage"), tensors))
    if storages[0] is not tensors[0].untyped_storage():  # before torch 2.1
        return None
    return (_digest([each[1:] for each in layouts], ()), [each[0] for each in layouts]), [storages]


def _read_storages(storages: list[Any]) -> Contents:
    """One that is torch's own is viewed by tensors alone, and those name it when they are pickled."""
    sizes = list(map(methodcaller("nbytes"), storages))
    if max(sizes) > _LARGEST or not all(
        each.device.type == "cpu" and is_torchs_own(each) for each in storages
    ):
        return None
    return _digest(sizes, map(memory_of, storages)), []


def reader_for(cls: type, *, replaces_fork: bool) -> Reader | None:
    """Plain spawn moves a tensor to shared memory, so tensors count only where a worker gets a copy."""
    if cls is getattr(sys.modules.get("numpy"), "ndarray", None):
        return lambda arrays: _read_arrays(arrays, replaces_fork=replaces_fork)
    torch = sys.modules.get("torch") if replaces_fork else None
    if cls is getattr(torch, "Tensor", None):
        return _read_tensors
    return _read_storages if cls is getattr(torch, "UntypedStorage", None) else None


def reduce(obj: Any) -> Any:
    """For an object in a bulk: what fix mode sends for a tensor or a storage."""
    torch = sys.modules.get("torch")
    if type(obj) is getattr(torch, "Tensor", None):
        return memory.tensor, (obj.untyped_storage(), bare_layout(obj))
    if type(obj) is getattr(torch, "UntypedStorage", None):
        return _storage, (bytes(memory_of(obj)),)
    return NotImplemented


def _storage(data: bytes) -> Any:
    return memory.storage([(data, 0, memory.COPIED)], 0, len(data))
