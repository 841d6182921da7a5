"""The shape of a pickle, read without importing or calling anything that it names."""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import count, repeat
from multiprocessing.reduction import ForkingPickler
from typing import Any

from spawnsafe.diagnose.graph import ATTRIBUTE, ITEM, LITERAL, Edge, Graph, attribute_edges, pair_edges
from spawnsafe.kinds import by_value, classes, placeholder

# What the arguments of these functions are, in the object that they make.
_ARGUMENT_STEPS: dict[Any, list[str]] = {
    getattr: [".__self__"],
    placeholder.attribute_of: [".__self__"],
    by_value.bind_method: [".__func__", ".__self__"],
    ForkingPickler(BytesIO()).dispatch_table[partial](partial(int))[0]: [".func", ".args", ".keywords"],
    defaultdict: [".default_factory"],
}
# With these, cloudpickle and dill make a class that they have sent by value. Its name is an argument.
_CLASS_MAKERS = (
    "_make_skeleton_class",
    "_make_skeleton_enum",
    "_create_type",
    "_create_namedtuple",
    "_load_type",
)


def is_call_of(stub: object, function: Any) -> bool:
    """Whether this stub, or stub class, stands for a call of the function."""
    cls = stub if isinstance(stub, type) else type(stub)
    return (cls.__module__, cls.__name__) == (function.__module__, function.__name__)


class Stub:
    """The result of a call in the pickle. Its class is named after what was called."""

    __slots__ = ("__dict__", "args_", "items_", "pairs_", "state_")
    args_: tuple
    items_: list
    pairs_: list
    state_: Any

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        if is_call_of(cls, by_value.revive):  # code sent by value, of which the pickle may make instances
            return stub_class(cls.__module__, "by value")
        if cls.__name__ in _CLASS_MAKERS:
            return stub_class("__main__", next(each for each in args if type(each) is str))
        stub = object.__new__(cls)
        stub.args_, stub.state_, stub.items_, stub.pairs_ = args, None, [], []
        if is_call_of(cls, classes.restore):
            Stub.__setstate__(*args)
        return stub

    def __call__(self, *args: object) -> Stub:
        return Stub(self, *args)

    def __setstate__(self: Any, state: Any) -> None:
        for table in state if type(state) is tuple and len(state) == 2 else [state]:
            if type(table) is dict:
                self.__dict__.update(table)
        self.state_ = state

    def extend(self, items: Iterable[object]) -> None:
        self.items_.extend(items)

    def __setitem__(self, key: object, value: object) -> None:
        self.pairs_.append((key, value))


def stub_class(module: str, name: str) -> type:
    return type(name, (Stub,), {"__module__": module, "__slots__": ()})


class _Reader(pickle.Unpickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, buffers=repeat(b""))
        self._file = file

    def persistent_load(self, reference: Any) -> Any:
        return self._file.persistent_load(reference)  # fast mode sends large plain data apart

    def find_class(self, module: str, name: str) -> type:
        return stub_class(module, name)


def read(file: Any) -> tuple[Any, dict[int, Any]]:
    """The root, and the memo, whose numbers are those of the real load."""
    reader = _Reader(file)
    return reader.load(), reader.memo.copy()


class StubGraph(Graph):
    def __init__(self) -> None:
        super().__init__({}, {})

    def is_plain(self, cls: type) -> bool:
        return False

    def edges(self, obj: Any) -> Iterable[Edge]:
        if isinstance(obj, Stub):
            return _stub_edges(obj)
        return super().edges(obj) if type(obj) in (list, tuple, dict, set, frozenset) else ()


def _stub_edges(stub: Stub) -> Iterator[Edge]:
    yield from attribute_edges(vars(stub))
    yield from zip(repeat(ITEM), count(), stub.items_)
    yield from pair_edges(stub.pairs_)
    steps = iter(next((steps for called, steps in _ARGUMENT_STEPS.items() if is_call_of(stub, called)), ()))
    yield from ((LITERAL, next(steps, ".<state>"), argument) for argument in stub.args_)
    yield LITERAL, ".<state>", stub.state_
    yield ATTRIBUTE, "__class__", type(stub)
