"""Whether pickling an object may run code that changes the program's data."""

from __future__ import annotations

import sys

from spawnsafe.fast.payload.layouts import HOOKS
from spawnsafe.kinds.table import kinds_of
from spawnsafe.program.ownership import class_module, is_users_module, module_of, mro

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Their hooks change none of the program's containers.
_TRUSTED = sys.stdlib_module_names | {"numpy", "pandas", "pyarrow", "spawnsafe", "torch"}
_PICKLING = {*HOOKS} - {"__setstate__", "__new__", "__del__"}


def _is_trusted(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package.startswith("_cython_") or (package in _TRUSTED and not is_users_module(package))


def runs_hooks(cls: type, reducers: dict[type, Any]) -> bool:
    """Whether pickling an instance may run code of the program's, or of a package that we do not know."""
    if cls in reducers:
        return not _is_trusted(module_of(reducers[cls]))
    names = _PICKLING | {"__iter__", "items"} if issubclass(cls, (list, dict, set)) else _PICKLING
    bases = (base for base in mro(cls) if not _is_trusted(class_module(base)))
    return any(names & vars(base).keys() for base in bases) or is_registered(cls)


def is_registered(cls: type) -> bool:
    return any(kind.name == "registered" for kind in kinds_of(cls))
