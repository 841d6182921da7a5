"""What can be seen of an object that cannot be moved: where it leads, and the options that it was made with.

The worker's own stands in for it only if it leads to the same place. Other options are worth a warning.
"""

from __future__ import annotations

import re
from collections.abc import Container
from functools import lru_cache
from typing import Any

from spawnsafe.diagnose.graph import visible_attributes
from spawnsafe.program.classes import constructor_parameters
from spawnsafe.program.ownership import ATOMS, class_attribute, class_module, class_name

_PLACES = frozenset(
    "address bucket database db dsn endpoint filename host hostname path port region uri url".split()
)
_CHOSEN_PORT = re.compile(r"(^|:)[3-6]\d{4}\b")  # by the system, as for a server that each import starts
_MOST_OBJECTS, _DEEPEST = 300, 4

Values = dict[tuple[str, ...], str]  # each by its path from the object

_parameters: Any = lru_cache(maxsize=1 << 10)(constructor_parameters)


def describe(obj: object) -> tuple[Values, Values]:
    """The attributes in and near the object that name a place, and those that a constructor was given."""
    places: Values = {}
    options: Values = {}
    pending: list[tuple[tuple[str, ...], Any, bool]] = [((), obj, True)]
    for path, each, is_option in pending:
        for name, value in _named_parts(each):
            is_given = is_option and name.lstrip("_") in _parameters(type(each))
            if type(value) in (str, int) and not _PLACES.isdisjoint(name.lower().split("_")[-2:]):
                places[(*path, name)] = _CHOSEN_PORT.sub("", str(value))
            elif _is_plain(value) and (
                is_given or (is_option and path and type(value) not in (int, float, bool))
            ):
                options[(*path, name)] = repr(value)
            if type(value) not in ATOMS and len(path) < _DEEPEST and len(pending) < _MOST_OBJECTS:
                pending.append(((*path, name), value, is_given))
    return places, options


def unsent(obj: object, sent: Container[str]) -> Values:
    """What the public containers hold that stay behind, as one thing in them cannot be moved."""
    public = {name: each for name, each in _named_parts(obj) if name[:1] != "_" and name not in sent}
    contents = {name: each.values() if type(each) is dict else each for name, each in public.items()}
    return {
        (name,): " ".join(class_name(type(each)) for each in list(contents[name]))
        for name in public
        if type(public[name]) in (dict, list)
    }


def _is_plain(value: Any, depth: int = 3) -> bool:
    """Whether it is short data, whose `repr` runs nobody's code."""
    if type(value) not in (tuple, list, dict):
        return type(value) in ATOMS and value.__sizeof__() < 1000
    items = list(value.items() if type(value) is dict else value) if len(value) < 100 else None
    return bool(depth) and items is not None and all(_is_plain(each, depth - 1) for each in items)


def _named_parts(obj: Any) -> list[tuple[str, Any]]:
    cls = type(obj)
    if issubclass(cls, tuple) and type(fields := class_attribute(cls, "_fields")) is tuple:
        return list(zip(fields, tuple.__iter__(obj), strict=False))
    if issubclass(cls, type) or (cls is not dict and class_module(cls) in ("builtins", "logging")):
        return []
    parts = obj.copy() if cls is dict else visible_attributes(obj)
    return [(name, value) for name, value in parts.items() if type(name) is str] if len(parts) < 100 else []


def differ(own: Values, parents: Values) -> bool:
    """Only what both have counts, as an object that has been used holds more."""
    return any(parents.get(path, value) != value for path, value in own.items())
