"""The forms of objects that a worker cannot be sent. Its own stands in, and gets what can be set on it."""

from __future__ import annotations

import gc
import sys
import threading
from operator import length_hint
from types import FrameType, GeneratorType, ModuleType

from spawnsafe.kinds.kind import Unmovable
from spawnsafe.program.ownership import (
    ATOMS,
    class_attribute,
    class_module,
    class_name,
    own_attributes,
)
from spawnsafe.state.forms.builtin import CONTENT, Form, Object, is_address, layout
from spawnsafe.state.forms.compiled import is_a

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.state.forms.builtin import Parts

_MADE_OF_DATA = ("builtins", "itertools", "re", "_csv")  # what their objects hold is all that they are
_SQLITE_OPTIONS = ("isolation_level", "row_factory", "text_factory")
_LOCKS = ("threading", "_thread")


class Immovable(Form):
    """Its head keeps the worker from taking a connection or a file to another place for the parent's."""

    def head(self, obj: Any) -> Any:
        try:
            if is_a(obj, "sqlite3", "Connection"):
                return database_path(obj) or obj.total_changes
            if is_a(obj, "_io", "_IOBase") and type(name := obj.name) is str:
                return name, obj.seekable() and not obj.writable() and getattr(obj, "buffer", obj).tell()
            if type(obj) is GeneratorType:
                frame: Any = obj.gi_frame
                return frame.f_lasti, _glimpse(list(frame.f_locals.values()))
            if hasattr(type(obj), "hexdigest"):
                return obj.hexdigest()
            if is_a(obj, "mmap", "mmap"):
                return len(obj), _is_private_map(obj) or obj[: 1 << 12]
            if class_module(type(obj)) in _MADE_OF_DATA:
                return _glimpse([obj])
            # A database's cursor starts anew with each query.
            if class_attribute(type(obj), "__next__") and not hasattr(type(obj), "fetchone"):
                sources = (each for each in own_attributes(obj).values() if hasattr(type(each), "__next__"))
                return _glimpse([*sources, *_numbers_in(obj)])
        except Exception:  # it is closed, or belongs to another thread
            pass
        return None

    def parts(self, obj: Any) -> Parts:
        if is_a(obj, "mmap", "mmap") and not obj.closed:
            return {("position",): obj.tell(), ("data",): _is_private_map(obj) and obj[:]}
        names = _SQLITE_OPTIONS if is_a(obj, "sqlite3", "Connection") else ()
        return {name: object.__getattribute__(obj, name) for name in names}

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        if parts.get(("data",)):
            obj[:] = parts["data",]
        if ("position",) in parts:
            obj.seek(parts["position",])
        for name in parts.keys() & _SQLITE_OPTIONS:
            object.__setattr__(obj, name, parts[name])


def _is_private_map(memory: Any) -> bool:
    """Whether fork would give each worker a copy of it, and it is small enough to be sent."""
    return len(memory) <= 1 << 22 and "ACCESS_COPY" in sys.modules["mmap"].mmap.__repr__(memory)


def _glimpse(level: list) -> list[str]:
    """Some of the data in these objects, and how far the iterators among them have got."""
    found: list[str] = []
    for _ in range(5):
        found += [repr(each)[:99] for each in level if type(each) in (*ATOMS, range) and not is_address(each)]
        opened = (each for each in level if class_module(type(each)) in _MADE_OF_DATA and not callable(each))
        level = [part for each in opened for part in _contents(each)[:100]][:300]
    return found


def _contents(obj: Any) -> list:
    cls = type(obj)
    if cls in (*ATOMS, set, frozenset, ModuleType, FrameType) or issubclass(cls, BaseException):
        return []
    if class_module(cls) == "builtins" and "iterator" in class_name(cls):  # the collector sees no position
        return list(obj.__reduce__()[1:])
    return [length_hint(obj, -1), *_numbers_in(obj), *gc.get_referents(obj)]


def _numbers_in(obj: object) -> list[int]:
    """Such as how many lines a csv reader has read."""
    values = (slot.__get__(obj) for slot in layout(type(obj))[2].values())
    return [each for each in values if type(each) is int]


def database_path(connection: Any) -> str:
    cursor = sys.modules["sqlite3"].Cursor(connection)  # which has no row factory
    return str(cursor.execute("pragma database_list").fetchone()[2])


class MemoryDatabase(Immovable):
    """The worker's own connection keeps its functions, and is given the parent's pages."""

    def head(self, obj: Any) -> None:
        return None

    @staticmethod
    def suits(obj: Any) -> bool:
        try:
            return is_a(obj, "sqlite3", "Connection") and not database_path(obj) and bool(obj.serialize())
        except Exception:  # it is empty or closed, or this is Python 3.10
            return False

    def parts(self, obj: Any) -> Parts:
        return super().parts(obj) | {CONTENT: obj.serialize() if self.suits(obj) else b""}

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        super().write(obj, parts, old)
        if parts[CONTENT] and not database_path(obj):
            obj.rollback()
            obj.deserialize(parts[CONTENT])


class DeviceTensor(Form):
    """Its values are never read. torch's count of writes tells whether the worker's own is stale."""

    def head(self, obj: Any) -> Any:
        writes = 0 if obj.is_inference() else obj._version
        return str(obj.device), str(obj.dtype), obj.is_nested or tuple(obj.shape), writes

    def make(self, head: Any, fixed: Parts) -> Any:
        raise Unmovable(
            f"it is on the {head[0]} device, and such a tensor is sent only from CUDA, to a worker that"
            " starts with code that uses it"
        )


def is_simple_queue(obj: object) -> bool:
    return layout(type(obj))[0] == "_queue.SimpleQueue"


class Channel(Object):
    """A threading.Event or queue.Queue. The worker's own gets the contents, unless it has threads."""

    def parts(self, obj: Any) -> Parts:
        if is_simple_queue(obj):  # only the collector is shown its items; before Python 3.13, in a list
            held = [each for each in gc.get_referents(obj) if each is not type(obj)]
            items = held if sys.version_info >= (3, 13) else held[0]
            return {(at,): item for at, item in enumerate(items[len(items) - obj.qsize() :])}
        return {
            key: each for key, each in own_attributes(obj).items() if class_module(type(each)) not in _LOCKS
        }

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        if not is_simple_queue(obj):
            super().write(obj, parts, old)
            return
        while not obj.empty():
            obj.get_nowait()
        for item in parts.values():
            obj.put(item)

    def make(self, head: Any, fixed: Parts) -> Any:
        raise Unmovable("it connects threads of one process, and a copy would have nobody at the other end")

    @staticmethod
    def is_in_use() -> bool:
        return threading.active_count() > 1


class Partial(Object):
    """A library's object that holds something immovable. The worker's own gets its public attributes."""

    def head(self, obj: Any) -> Any:
        return Immovable().head(obj)

    def parts(self, obj: Any) -> Parts:
        attributes = own_attributes(obj)
        if "__wrapped__" not in attributes:
            return dict(attributes)
        # Around one of the program's functions, all else is the library's business.
        return {name: attributes[name] for name in ("__wrapped__", "cache") if name in attributes}

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        own_attributes(obj).update(parts)
        for name in old.keys() - parts.keys():
            own_attributes(obj).pop(name, None)

    def make(self, head: Any, fixed: Parts) -> Any:
        raise Unmovable("it comes from a library, and holds things that belong to the parent")
