"""Copies of the project's small globals, with which a worker catches up on writes that no reading finds."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType

from spawnsafe.kinds.table import can_be_inert
from spawnsafe.program.ownership import ATOMS, class_attribute, class_name
from spawnsafe.script import project
from spawnsafe.script.catch_up import parts_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.script.catch_up import Sample

_MOST_OBJECTS, _LONGEST_TEXT = 512, 4096


def _is_small_and_plain(value: object) -> bool:
    """Whether pickling and loading it is quick, and runs none of the user's code."""
    pending: list[Any] = [value]
    for each in pending:
        cls = type(each)
        if cls in (str, bytes, bytearray) and len(each) > _LONGEST_TEXT:
            return False
        if cls in ATOMS or cls is FunctionType or issubclass(cls, type):
            continue
        if not can_be_inert(cls) or (parts := parts_of(each, _MOST_OBJECTS - len(pending))) is None:
            return False
        if (
            type(cls) is type
            and type(class_attribute(cls, "__new__")) is staticmethod
            and not issubclass(cls, tuple)
        ):
            return False  # a singleton, perhaps, whose one instance a load would overwrite
        pending += [*parts, *parts.values()]
    return True


def take() -> Iterator[Sample]:
    for module, owner, table in project.tables():
        for name, value in list(table.items()):
            is_data = not (callable(value) or class_attribute(type(value), "__get__"))
            if is_data and type(name) is str and not name.startswith("__") and _is_small_and_plain(value):
                with suppress(Exception):  # it holds a lambda, say
                    yield module, "" if type(owner) is str else class_name(owner), name, pickle.dumps(value)
