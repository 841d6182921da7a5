"""A fingerprint by which two processes can tell whether a value is the same in both."""

from __future__ import annotations

import zlib
from collections import deque
from types import FunctionType, ModuleType

from spawnsafe.kinds.by_value import closure_parts
from spawnsafe.kinds.table import can_be_inert, kinds_of
from spawnsafe.program.namespaces import canonical
from spawnsafe.program.ownership import (
    ATOMS,
    class_module,
    class_name,
    is_heap_type,
    lineage,
    module_vars,
    own_attributes,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_OBJECTS, _MOST_BYTES, _DEEPEST = 20_000, 1 << 24, 30


class Digest:
    """Runs none of the user's code. `exact` is False if some of the value could not be seen."""

    def __init__(self, value: object) -> None:
        self.exact = True
        self.has_resource = False  # a lock, handle or client, which changes as it is used
        self._budget = _MOST_OBJECTS
        self._open: set[int] = set()
        self.value = self._of(value)

    def _of(self, value: Any) -> int:
        cls = type(value)
        self._budget -= 1
        if cls in ATOMS:
            return _checksum(hex(value) if cls is int else value if cls is bytes else ascii(value))
        if id(value) in self._open:
            return 0
        if self._budget < 0 or len(self._open) > _DEEPEST:
            self.exact = False
            return 0
        self.has_resource |= any(kind.edit for kind in kinds_of(cls))
        self._open.add(id(value))
        parts = self._parts(value, cls)
        self._open.remove(id(value))
        return _checksum(repr([class_name(cls), *parts]))

    def _all(self, values: Any) -> list[int]:
        found = []
        for value in values:
            if self._budget < 0:
                self.exact = False
                break
            found.append(self._of(value))
        return found

    def _parts(self, value: Any, cls: type) -> list:
        if cls in (list, tuple, deque):
            return [len(value), *self._all(value)]
        if cls in (set, frozenset, dict):  # order follows string hashes, which differ between processes
            if len(value) * 3 > self._budget:
                self.exact = False
                return [len(value)]
            return sorted(self._all(list(value.items()) if cls is dict else list(value)))
        if issubclass(cls, type):
            return [canonical(class_module(value)), class_name(value)]
        if issubclass(cls, ModuleType):
            return [canonical(module_vars(value).get("__name__", ""))]
        if cls is FunctionType:
            held = [each for _, each in closure_parts(value.__code__, value.__closure__)]
            return [
                value.__qualname__,
                value.__code__.co_firstlineno,
                *self._all([*held, value.__defaults__]),
            ]
        if can_be_inert(cls) or cls.__module__ in ("re", "functools", "builtins"):
            return self._reduced(value)
        if class_module(cls).startswith("numpy") or "torch._C" in map(class_module, lineage(cls)):
            return self._numbers(value)
        self.exact &= all(base is object or is_heap_type(base) for base in lineage(cls))
        self.exact &= bool(own_attributes(value))
        items = dict(dict.items(value)) if issubclass(cls, dict) else None
        path = getattr(value, "name", None) if cls.__module__ == "_io" else None
        return self._all([dict(own_attributes(value)), items, path])

    def _reduced(self, value: Any) -> list:
        import copyreg

        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduction = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            self.exact = False
            return []
        if type(reduction) is str:
            return [reduction]
        return self._all([*reduction[1:3], *(list(items or ()) for items in reduction[3:5])])

    def _numbers(self, value: Any) -> list:
        try:
            array = value.detach().cpu().numpy() if hasattr(value, "detach") else value.__array__()
            if array.dtype.hasobject:
                return self._all(array.flat)
            self.exact &= array.nbytes <= _MOST_BYTES
            sample = array.flat[:: 1 + array.nbytes // _MOST_BYTES] if array.ndim else array
            return [array.shape, str(array.dtype), _checksum(sample.tobytes())]
        except Exception:
            self.exact = False
            return []


def _checksum(data: str | bytes) -> int:
    raw = data if isinstance(data, bytes) else data.encode()
    return zlib.crc32(raw) << 32 | zlib.adler32(raw)
