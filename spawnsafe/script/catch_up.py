"""Fix mode's safety net. The source shows most writes to a global, and the values show the rest.

If a worker's small global differs from the parent's only where it still holds a literal of the
source, the difference is no pid or time, but something that the parent did.
"""

from __future__ import annotations

import pickle
import sys
from collections import deque
from types import FunctionType

from spawnsafe.program.namespaces import globals_of
from spawnsafe.program.ownership import ATOMS, class_attribute, class_module, own_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Sample = tuple[str, str, str, bytes]  # the module, the class or "", the name, and the pickled value

MISSING = object()  # stands for what the parent has and the worker lacks

# The names whose value stands in this worker. True marks a repair that is yet to be announced.
settled: dict[tuple[Any, str], bool] = {}


def parts_of(value: Any, limit: int = sys.maxsize) -> dict | None:
    """What a container or instance holds, by key. None if that is too much, or cannot be seen."""
    cls, attributes = type(value), own_attributes(value)
    for base in (dict, list, tuple, deque, set, frozenset):
        if issubclass(cls, base):
            kind: Any = base
            if kind.__len__(value) > limit:
                return None
            keys = kind.__iter__(value)
            items = dict.items(value) if base is dict else enumerate(keys)
            return dict(((key, key) for key in keys) if base in (set, frozenset) else items) | attributes
    if class_attribute(cls, "_member_map_"):  # an Enum
        return {"name": value._name_}
    if class_module(cls).startswith("pathlib"):
        return dict(enumerate(value.parts))
    hidden = class_attribute(cls, "__dict__") is None or class_attribute(cls, "__slots__")
    return None if hidden or len(attributes) > limit else attributes


def _stale_parts(own: Any, parents: Any) -> Iterator[object]:
    """The worker's side of each difference."""
    if own is parents:
        return
    alike = type(own) is type(parents) and not issubclass(type(own), (type, FunctionType))
    if alike and type(own) in ATOMS and own == parents:
        return
    mine, theirs = (parts_of(own), parts_of(parents)) if alike else (None, None)
    if mine is None or theirs is None:
        yield own
        return
    for key in {**mine, **theirs}:
        yield from _stale_parts(mine.get(key, MISSING), theirs.get(key, MISSING))
    if issubclass(type(own), dict) and mine.keys() == theirs.keys() and list(mine) != list(theirs):
        yield object()  # neither equal nor evidence, as the order may follow string hashes


def catch_up(samples: list[Sample]) -> None:
    """Modules that the worker has not imported are left to the rule that reads the source."""
    for module, class_name, name, data in samples:
        table = globals_of(module)
        owner = table.get(class_name) if class_name else module
        if class_name:
            table = owner.__dict__ if issubclass(type(owner), type) else {}
        if name not in table or (owner, name) in settled:
            continue
        try:
            value = pickle.loads(data)
            stale = list(_stale_parts(table[name], value))
        except Exception:
            continue  # it names something that this worker lacks
        if not stale:
            settled[owner, name] = False
            continue
        from spawnsafe.script.literals import take_if_parents_doing

        if take_if_parents_doing(module, (owner, name), table[name], value, stale):
            settled[owner, name] = True
