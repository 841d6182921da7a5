"""The shape of a pickle, read without importing or calling anything that it names."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from itertools import count, repeat
from typing import Any

from spawnsafe.diagnose.graph import ATTRIBUTE, ITEM, LITERAL, Edge, Graph, attribute_edges, pair_edges

_ARGUMENT_STEPS = {
    "getattr": [".__self__"],
    "attribute_of": [".__self__"],
    "bind_method": [".__func__", ".__self__"],
    "_rebuild_partial": [".func", ".args", ".keywords"],
    "defaultdict": [".default_factory"],
}


class Ghost:
    """The result of a call in the pickle. Its class is named after what was called."""

    __slots__ = ("__dict__", "args_", "items_", "pairs_", "state_")
    args_: tuple
    items_: list
    pairs_: list
    state_: Any

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        if cls.__name__ == "_revive":  # code sent by value, of which the pickle may make instances
            return ghost_class(cls.__module__, "by value")
        ghost = object.__new__(cls)
        ghost.args_, ghost.state_, ghost.items_, ghost.pairs_ = args, None, [], []
        if cls.__name__ == "_restore":
            Ghost.__setstate__(*args)
        return ghost

    def __call__(self, *args: object) -> Ghost:
        return Ghost(self, *args)

    def __setstate__(self: Any, state: Any) -> None:
        for table in state if type(state) is tuple and len(state) == 2 else [state]:
            if type(table) is dict:
                self.__dict__.update(table)
        self.state_ = state

    def extend(self, items: Iterable[object]) -> None:
        self.items_.extend(items)

    def __setitem__(self, key: object, value: object) -> None:
        self.pairs_.append((key, value))


def ghost_class(module: str, name: str) -> type:
    return type(name, (Ghost,), {"__module__": module, "__slots__": ()})


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return ghost_class(module, name)


def read(file: Any) -> tuple[Any, dict[int, Any]]:
    """The root, and the memo, whose numbers are those of the real load."""
    reader = _Reader(file, buffers=repeat(b""))
    return reader.load(), reader.memo.copy()


class GhostGraph(Graph):
    def __init__(self) -> None:
        super().__init__({}, {})

    def is_plain(self, cls: type) -> bool:
        return False

    def edges(self, obj: Any) -> Iterable[Edge]:
        if isinstance(obj, Ghost):
            return _ghost_edges(obj)
        return super().edges(obj) if type(obj) in (list, tuple, dict, set, frozenset) else ()


def _ghost_edges(ghost: Ghost) -> Iterator[Edge]:
    yield from attribute_edges(vars(ghost))
    yield from zip(repeat(ITEM), count(), ghost.items_)
    yield from pair_edges(ghost.pairs_)
    steps = iter(_ARGUMENT_STEPS.get(type(ghost).__name__, ()))
    yield from ((LITERAL, next(steps, ".<state>"), argument) for argument in ghost.args_)
    yield LITERAL, ".<state>", ghost.state_
    yield ATTRIBUTE, "__class__", type(ghost)
