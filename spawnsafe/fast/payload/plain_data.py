"""Walks large plain data, and tells later whether it is still the very same objects, in the same places.

Plain data is built-in containers, immutable values, small arrays, and instances without pickling hooks.
The work is done on thousands of objects at a time, in compiled loops, and in pieces that fit the CPU's cache.

What is remembered is addresses. Immutable objects are kept alive, so that an address identifies one. Mutable
ones are not, as the program may want them freed: their class and contents are compared instead.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from array import array
from collections import defaultdict
from functools import cache, partial
from itertools import chain, compress, repeat
from operator import attrgetter, is_

from spawnsafe.fast.payload import plain_arrays
from spawnsafe.fast.payload.layouts import SPECIAL_SLOTS, layout_of
from spawnsafe.kinds.table import kinds_of
from spawnsafe.program.ownership import class_attribute, class_module, dotted_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.fast.payload.layouts import Layout
    from spawnsafe.fast.payload.plain_arrays import Contents, Reader

NUMBERS = frozenset({type(None), bool, int, float})  # pickle does not keep their identity
_FACTORIES = frozenset(map(id, (None, int, float, str, list, tuple, set, dict)))
_VALUES = frozenset(
    "builtins.str builtins.bytes datetime.date datetime.datetime datetime.timedelta decimal.Decimal".split()
)
_PIECE = 2048
_DEEPEST = 40
_ARRAY_WEIGHT = 10  # one takes as long to pickle as this many strings, or longer


class NotPlain(Exception):
    pass


def _addresses_by_id(objects: list[Any]) -> bytes:
    return array("Q", map(id, objects)).tobytes()


def _addresses_in_memory(objects: list[Any]) -> bytes:
    """The same, twenty times as fast: a list is an array of addresses."""
    items = ctypes.c_void_p.from_address(id(objects) + object.__basicsize__ + 8).value
    return ctypes.string_at(items or 0, 8 * len(objects))


_is_laid_out = sys.implementation.name == "cpython" and list.__basicsize__ == object.__basicsize__ + 24
addresses = _addresses_in_memory if _is_laid_out else _addresses_by_id


def _is_value(cls: type) -> bool:
    """Whether instances are immutable, and the standard library or NumPy loads them."""
    package = class_module(cls).partition(".")[0]
    if package == "numpy":
        return issubclass(cls, (sys.modules["numpy"].number, sys.modules["numpy"].bool_, str))
    return dotted_name(cls) in _VALUES or (package == "pathlib" and cls.__name__.endswith("Path"))


def _values(dicts: list[dict]) -> list[Any]:
    return list(chain.from_iterable(map(dict.values, dicts)))


@cache
def _collector_sees_values() -> bool:
    """It lists them twice as fast, but in Python 3.13.0 it misses those of an instance's dict."""
    example = type("Example", (), {})()
    example.name = example
    return bool(gc.get_referents(vars(example)))


def _read_items(group: list[Any]) -> Contents:
    return list(map(len, group)), [list(chain.from_iterable(group))]


def _read_dicts(group: list[Any]) -> Contents:
    values = gc.get_referents(*group) if _collector_sees_values() else _values(group)
    return list(map(len, group)), [list(chain.from_iterable(group)), values]


def _read_default_dicts(group: list[Any]) -> Contents:
    factories = list(map(attrgetter("default_factory"), group))
    if not set(map(id, factories)) <= _FACTORIES:
        return None
    return (list(map(len, group)), factories), [list(chain.from_iterable(group)), _values(group)]


def _read_instances(layout: Layout, group: list[Any]) -> Contents:
    if layout[0] is tuple:
        return list(map(tuple.__len__, group)), [list(chain.from_iterable(group))]
    try:
        slots = [list(map(attrgetter(name), group)) for name in layout[1] if name not in SPECIAL_SLOTS]
    except AttributeError:
        return None
    if "__dict__" not in layout[1]:
        return None, slots
    contents = _read_dicts(dicts) if set(map(type, dicts := list(map(vars, group)))) == {dict} else None
    return contents and (contents[0], contents[1] + slots)


CONTAINERS: dict[type, Reader] = {
    **dict.fromkeys((list, tuple, set, frozenset), _read_items),
    dict: _read_dicts,
    defaultdict: _read_default_dicts,
}


class _Level:
    """A list of objects as it was, and the contents of the mutable ones that were first met in it."""

    def __init__(self, objects: list[Any]) -> None:
        self.addresses = addresses(objects)
        self.is_immutable = True
        # Each with where its piece starts, which objects of that piece it has, and their contents.
        self.groups: list[tuple[int, bytes, type, Reader, object, list[_Level]]] = []

    def matches(self, objects: list[Any], met: list[Any]) -> bool:
        if addresses(objects) != self.addresses:
            return False
        for start, mask, cls, read, rest, levels in self.groups:
            group = objects[start : start + _PIECE]
            group = list(compress(group, mask)) if mask else group
            met.append(group)
            if addresses(list(map(type, group))) != addresses([cls]) * len(group):
                return False
            now = read(group)
            if not now or now[0] != rest or not all(map(_Level.matches, levels, now[1], repeat(met))):
                return False
        return True


class Survey:
    """Some containers, and all that they hold. `admits` says which classes pickle in their usual way."""

    def __init__(self, admits: Callable[[type], bool], *, replaces_fork: bool) -> None:
        self.objects: dict[int, Any] = {}  # all but the numbers. Its owner clears it, once it has read it.
        self.layouts: dict[type, Layout] = {}
        self.classes: set[type] = set()
        self.size = 0
        self._admits, self.replaces_fork = admits, replaces_fork
        self._readers = dict(CONTAINERS)
        self._roots: list[_Level] = []
        self._immutable: list[Any] = []
        self._has_compound_keys = False

    def add(self, root: object) -> bool:
        """Returns whether it is plain. If not, it is left out."""
        before = len(self.objects), len(self._immutable), dict(self.layouts), set(self.classes), self.size
        had_compound_keys = self._has_compound_keys
        try:
            level = self._walk([root], 0)
            hashes = [class_attribute(cls, "__hash__") for cls in self.layouts]
            if self._has_compound_keys and not {*hashes} <= {None, object.__hash__, tuple.__hash__}:
                raise NotPlain  # to load it might be to call that method
        except NotPlain:
            count, kept, self.layouts, self.classes, self.size = before
            self._has_compound_keys = had_compound_keys
            del self._immutable[kept:]
            while len(self.objects) > count:
                self.objects.popitem()
            return False
        self._roots.append(level)
        return True

    def recheck(self, roots: list[Any]) -> list[Any] | None:
        """None if anything has changed. Otherwise a list which keeps all the objects at their addresses."""
        met: list[Any] = []
        if not all(map(self._admits, self.classes)) or any(
            layout_of(c) != was for c, was in self.layouts.items()
        ):
            return None
        pairs = zip(self._roots, roots, strict=True)
        return met if all(level.matches([root], met) for level, root in pairs) else None

    def _admit(self, cls: type) -> None:
        if not self._admits(cls):
            raise NotPlain
        if read := plain_arrays.reader_for(cls, replaces_fork=self.replaces_fork):
            self._readers[cls] = read
        elif kinds_of(cls):
            raise NotPlain
        elif cls not in CONTAINERS and not _is_value(cls):
            if (layout := layout_of(cls)) is None:
                raise NotPlain
            self.layouts[cls], self._readers[cls] = layout, partial(_read_instances, layout)
        self.classes.add(cls)

    def _walk(self, objects: list[Any], depth: int, *, are_keys: bool = False) -> _Level:
        if depth > _DEEPEST:
            raise NotPlain
        level = _Level(objects)
        self.size += len(objects)
        for start in range(0, len(objects), _PIECE):
            types = list(map(type, piece := objects[start : start + _PIECE]))
            for cls in (classes := dict.fromkeys(types)):
                mask = bytes(map(is_, types, repeat(cls))) if len(classes) > 1 else b""
                group = list(compress(piece, mask)) if mask else piece
                if cls not in NUMBERS and cls not in self.classes:
                    self._admit(cls)
                if cls in self._readers:
                    self._has_compound_keys |= are_keys
                    self._enter(level, start, piece, mask, group, depth)
                elif cls in NUMBERS:
                    self._immutable.append(group)
                else:
                    self._immutable.append(
                        list((distinct := dict(zip(map(id, group), group, strict=True))).values())
                    )
                    self.objects |= distinct
        return level

    def _enter(self, level: _Level, start: int, piece: list, mask: bytes, group: list, depth: int) -> None:
        """Walks the contents of those in the group, which have one class, that are met for the first time."""
        cls, distinct = type(group[0]), dict(zip(map(id, group), group, strict=True))
        if len(distinct) < len(group) or not self.objects.keys().isdisjoint(distinct):
            level.is_immutable = False
            distinct = {key: obj for key, obj in distinct.items() if key not in self.objects}
            mask = bytes(map(is_, map(dict(distinct).pop, map(id, piece), repeat(distinct)), piece))
            if not (group := list(distinct.values())):
                return
        self.objects |= distinct
        self.size += len(group) * (_ARRAY_WEIGHT if cls not in CONTAINERS and cls not in self.layouts else 0)
        if (contents := (read := self._readers[cls])(group)) is None:
            raise NotPlain
        (rest, parts), has_keys = contents, cls in (dict, defaultdict, set, frozenset)
        levels = [self._walk(part, depth + 1, are_keys=has_keys and not at) for at, part in enumerate(parts)]
        if cls in (tuple, frozenset) and levels[0].is_immutable:
            self._immutable.append(group)
        else:
            level.is_immutable = False
            level.groups.append((start, mask, cls, read, rest, levels))

    def add_closure(self, objects: list[Any], found: dict[int, Any]) -> None:
        """Adds to `found` these objects of ours, and all that they hold."""
        while fresh := {id(each): each for each in objects if id(each) not in found}:
            found |= fresh
            groups, objects = defaultdict(list), []
            for each in fresh.values():
                groups[type(each)].append(each)
            for cls, group in groups.items():
                if (read := self._readers.get(cls)) and (contents := read(group)):
                    objects += chain.from_iterable(contents[1])
