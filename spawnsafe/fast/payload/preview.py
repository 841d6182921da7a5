"""A quick look at what a Process holds, before it is pickled."""

from __future__ import annotations

import gc
from types import FrameType, FunctionType, GeneratorType, ModuleType

from spawnsafe.fast.payload.plain_data import CONTAINERS
from spawnsafe.kinds.arrays import is_array
from spawnsafe.program.ownership import ATOMS, class_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LONG = 100
_MOST_OBJECTS = 20_000
_NOT_SENT = (type, FunctionType, ModuleType, FrameType, GeneratorType)  # or not with what they refer to
_MACHINERY = ("logging", "multiprocessing", "spawnsafe", "threading")


def is_long(obj: Any) -> bool:
    """Whether it is a container of many objects."""
    if is_array(obj) and class_module(type(obj)) == "numpy":
        return bool(obj.dtype.kind == "O" and obj.size >= _LONG)
    return type(obj) in CONTAINERS and len(obj) >= _LONG


def near(process: object) -> list[Any]:
    """The objects that are likely to be sent, without what is in long containers."""
    found, level = {id(process): process}, [process]
    while level and len(found) < _MOST_OBJECTS:
        held, level = gc.get_referents(*level), []
        for each in held[:_MOST_OBJECTS]:
            if type(each) in ATOMS or id(each) in found or issubclass(type(each), _NOT_SENT):
                continue
            found[id(each)] = each
            if not is_long(each) and class_module(type(each)).partition(".")[0] not in _MACHINERY:
                level.append(each)
    return list(found.values())
