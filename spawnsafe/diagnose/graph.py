"""The edges that pickle follows out of an object. Reading them runs none of the user's code."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count, repeat
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from spawnsafe.kinds.by_value import is_code
from spawnsafe.kinds.classify import Decision, keep_and_send
from spawnsafe.kinds.table import pickles_plainly
from spawnsafe.program.ownership import (
    ATOMS,
    class_attribute,
    class_name,
    dotted_name,
    is_heap_type,
    mro,
    own_attributes,
)
from spawnsafe.report.literals import key_text
from spawnsafe.report.text import escape

# The forms of a step. An edge is (form, key, child), and only the few on a path become text.
ATTRIBUTE, ITEM, STATE, LITERAL = range(4)
Edge = tuple[int, Any, Any]

_TORCH_TABLES = ("_modules", "_parameters", "_buffers")


def _key_text(key: object) -> str:
    if type(key) is tuple and len(key) < 5:
        return f"({', '.join(map(_key_text, key))}{',' * (len(key) == 1)})"
    if type(key) in (str, bytes):
        return key_text(key)  # type: ignore[arg-type]
    if type(key) in ATOMS and not (type(key) is int and key.bit_length() > 128):
        return escape(repr(key), 40)
    return f"<{class_name(type(key))}>"


def step_text(form: int, key: Any) -> str:
    if form == ATTRIBUTE:
        return f".{key}" if type(key) is str and key.isidentifier() else f".__dict__[{_key_text(key)}]"
    return key if form == LITERAL else f"{'.<state>' * (form == STATE)}[{_key_text(key)}]"


def _each(form: int, keys: Iterable[object], children: Iterable[object]) -> Iterator[Edge]:
    return zip(repeat(form), keys, children)


def pair_edges(pairs: list) -> Iterator[Edge]:
    yield from ((ITEM, key, value) for key, value in pairs)
    yield from ((LITERAL, ".<key>", key) for key, _ in pairs)


def attribute_edges(attributes: dict) -> Iterator[Edge]:
    """An edge for each attribute.

    A torch module keeps its layers in tables, though users write them as attributes.
    """
    is_module = all(table in attributes for table in _TORCH_TABLES)
    for name, value in list(dict.items(attributes)):
        if is_module and name in _TORCH_TABLES and issubclass(type(value), dict):
            for key, layer in dict.items(value):
                yield (
                    (ITEM, int(key), layer)
                    if key.isdecimal() and name == "_modules"
                    else (ATTRIBUTE, key, layer)
                )
        else:
            yield ATTRIBUTE, name, value


def visible_attributes(obj: object) -> dict[str, object]:
    """`__dict__`, slots, and the fields of built-in types, such as a partial's `args`."""
    found = {}
    for base in mro(type(obj)):
        for name, member in list(base.__dict__.items()):
            if type(member) is MemberDescriptorType and name not in ("__dict__", "__weakref__"):
                with suppress(AttributeError):
                    found[name] = member.__get__(obj)
    if issubclass(type(obj), BaseException):
        found["args"] = BaseException.__dict__["args"].__get__(obj)
    return found | dict(dict.items(own_attributes(obj)))


def _sent_edges(obj: Any, reduction: tuple) -> Iterator[Edge]:
    """Names each part of a reduce value after the attribute that holds it, where one does."""
    function, args, state, items, pairs = (reduction + (None,) * 3)[:5]
    attributes = visible_attributes(obj)
    names = {id(value): name for name, value in reversed(attributes.items()) if type(value) not in ATOMS}
    if issubclass(type(obj), tuple):
        fields: Any = class_attribute(type(obj), "_fields")
        values = tuple.__iter__(obj)
        yield from _each(ATTRIBUTE, fields, values) if type(fields) is tuple else _each(ITEM, count(), values)
    elif issubclass(type(obj), (set, frozenset)):
        yield from _each(
            LITERAL, repeat(".<element>"), (set if issubclass(type(obj), set) else frozenset).__iter__(obj)
        )
    yield from _each(ITEM, count(), items or ())
    yield from pair_edges(pairs or [])
    tables = state if type(state) is tuple else [state]
    for table in tables:
        if id(table) not in names and issubclass(type(table), dict):
            yield from attribute_edges(
                {k: v for k, v in dict.items(table) if type(k) is str and k in attributes}
            )
            yield from (
                (STATE, k, v) for k, v in dict.items(table) if type(k) is not str or k not in attributes
            )
            yield from _each(LITERAL, repeat(".<state>.<key>"), dict.keys(table))
    for part in chain([args] if id(args) in names else args, tables, [function]):
        if part is type(obj):
            yield LITERAL, ".__class__", part
        elif id(part) in names:
            yield ATTRIBUTE, names[id(part)], part
        elif function is getattr and part is args[0]:
            yield LITERAL, ".__self__", part
        else:
            yield LITERAL, ".<state>", part


class Graph:
    """One payload, as a pickler met it."""

    def __init__(
        self, reductions: dict[int, tuple], decisions: dict[int, Decision], *, guess: bool = False
    ) -> None:
        self.guess = guess  # take an object's attributes for what it sent, where that was not recorded
        self.reductions = reductions  # by id: the object, which this keeps alive, and its reduce value
        self.decisions = decisions

    def is_plain(self, cls: type) -> bool:
        """Whether all that an instance sends is the values of its `__dict__`."""
        simple = all(
            base in (object, SimpleNamespace) or (is_heap_type(base) and not base.__dict__.get("__slots__"))
            for base in mro(cls)
        )
        written = (
            cls is SimpleNamespace or type(class_attribute(cls, "__dict__")).__name__ == "getset_descriptor"
        )
        hookless = cls is SimpleNamespace or class_attribute(cls, "__reduce__") is object.__reduce__
        return simple and written and hookless and id(cls) not in self.decisions and pickles_plainly(cls)

    def edges(self, obj: Any) -> Iterable[Edge]:
        cls = type(obj)
        if cls in (list, tuple, deque):
            return _each(ITEM, count(), obj)
        if cls is dict:
            return pair_edges(list(obj.items()))
        if cls in (set, frozenset):
            return _each(LITERAL, repeat(".<element>"), obj)
        decision = self.decisions.get(id(obj))
        if decision and decision.kind.parts and decision.reduction is not None:
            return ((LITERAL, step, part) for step, part in decision.kind.parts(obj))
        reduction = self.reductions.get(id(obj), (obj, None))[1]
        if reduction is None and not decision and pickles_plainly(cls):
            with suppress(Exception):
                reduction = keep_and_send(obj.__reduce_ex__(4))[0]
                self.reductions[id(obj)] = obj, reduction
        if reduction is None:
            return attribute_edges(visible_attributes(obj)) if self.guess and not is_code(obj) else ()
        if dotted_name(cls) == "numpy.ndarray":
            return (
                ((LITERAL, f".flat[{at}]", item) for at, item in enumerate(obj.flat))
                if obj.dtype == object
                else ()
            )
        return _sent_edges(obj, reduction)
