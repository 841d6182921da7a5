"""Where a library's immovable object leads. The worker's own stands in for it only if it leads there too."""

from __future__ import annotations

import re
from typing import Any

from spawnsafe.diagnose.graph import visible_attributes
from spawnsafe.program.ownership import ATOMS, class_attribute, class_module

_PLACES = frozenset(
    "address bucket database db dsn endpoint filename host hostname path port region uri url".split()
)
_CHOSEN_PORT = re.compile(r"(^|:)[3-6]\d{4}\b")  # by the system, as for a server that each import starts
_MOST_OBJECTS, _DEEPEST = 300, 4

Destination = dict[tuple[str, ...], str]


def destination(obj: object) -> Destination:
    """The attributes in and near the object that name a place, each by its path."""
    found: Destination = {}
    pending: list[tuple[tuple[str, ...], Any]] = [((), obj)]
    for path, each in pending:
        for name, value in _named_parts(each):
            if type(value) in (str, int):
                if not _PLACES.isdisjoint(name.lower().split("_")[-2:]):
                    found[(*path, name)] = _CHOSEN_PORT.sub("", str(value))
            elif type(value) not in ATOMS and len(path) < _DEEPEST and len(pending) < _MOST_OBJECTS:
                pending.append(((*path, name), value))
    return found


def _named_parts(obj: Any) -> list[tuple[str, Any]]:
    cls = type(obj)
    if issubclass(cls, tuple) and type(fields := class_attribute(cls, "_fields")) is tuple:
        return list(zip(fields, tuple.__iter__(obj), strict=False))
    if issubclass(cls, type) or (cls is not dict and class_module(cls) in ("builtins", "logging")):
        return []
    parts = obj.copy() if cls is dict else visible_attributes(obj)
    return [(name, value) for name, value in parts.items() if type(name) is str] if len(parts) < 100 else []


def leads_elsewhere(own: object, parents: Destination) -> bool:
    """Only what both have counts, as an object that has been used holds more."""
    return any(parents.get(path, value) != value for path, value in destination(own).items())
