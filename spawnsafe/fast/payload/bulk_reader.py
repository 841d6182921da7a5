"""Loads a bulk: in a template, once for all its workers, or else in each worker.

A template has none of the program's classes. It loads their instances as those of stand-ins, and a worker
gives them their real classes.
"""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import pickle
import sys
from array import array
from collections import deque
from contextlib import contextmanager, suppress
from itertools import repeat

from spawnsafe.fast.payload.layouts import layout_of, set_class, stand_in
from spawnsafe.system import collector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    FindClass = Callable[[str, str], Any]

KEY_SIZE = 16  # a bulk's file has a random key, a header and, at its end, the pickle
_SPARE_KEYS = 30  # in a new class's table of keys. Each instance takes one away.


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, classes: dict[tuple[str, str], type]) -> None:
        super().__init__(file)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        return self._classes.get((module, name)) or super().find_class(module, name)


def _key(fd: int) -> bytes:
    return os.pread(fd, KEY_SIZE, 0)


@contextmanager
def _opened(fd: int) -> Iterator[tuple[Any, dict, set[str]]]:
    """The pickle, each class's layout, number of instances and attributes, and the packages that it needs."""
    with mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as file, collector.paused():
        file.seek(KEY_SIZE)
        layouts, packages, size = pickle.load(file)
        file.seek(len(file) - size)
        yield file, layouts, packages


def _empty_instances(cls: Any, count: int, attributes: list[str]) -> list[Any]:
    """As small as they can be, with dicts that share one table of keys."""
    example = object.__new__(cls)
    for name in attributes:
        setattr(example, name, None)
    deque(map(object.__new__, repeat(cls, _SPARE_KEYS)), 0)
    # From Python 3.13 an instance has room for its class's attributes, which a change of class moves out.
    has_room = bool(attributes) and sys.version_info >= (3, 13)
    first = stand_in((object, cls.__slots__)) if has_room else cls
    made: list[Any] = list(map(object.__new__, repeat(first, count)))
    if has_room:
        deque(map(set_class, made, repeat(cls)), 0)
        deque(map(delattr, made, repeat("__dict__")), 0)  # which has the first class's table
    deque(map(vars, made if attributes else ()), 0)
    return made


def _instances(cls: Any, count: int, attributes: list[str]) -> list[Any]:
    """The instances that loading will give this stand-in.

    They are made ahead where they can be: a worker writes to each, and so copies the pages that they are on.
    """
    made = [] if issubclass(cls, tuple) else _empty_instances(cls, count, attributes)
    unused = iter(made)

    def new_tuple(cls: Any, *items: object) -> object:
        made.append(tuple.__new__(cls, items))
        return made[-1]

    cls.__new__ = new_tuple if issubclass(cls, tuple) else lambda _: next(unused)
    return made


class _Loaded:
    """A bulk in a template. It holds the items only by their addresses, so a worker can resize them."""

    def __init__(self, fd: int) -> None:
        with _opened(fd) as (file, self._layouts, packages):
            if not packages <= sys.modules.keys():
                raise ImportError
            classes = {name: stand_in(layout) for name, (layout, *_) in self._layouts.items()}
            self._instances = {
                name: _instances(classes[name], *each[1:]) for name, each in self._layouts.items()
            }
            _, self._containers, objects = _Unpickler(file, classes).load()
            for cls in classes.values():
                del cls.__new__  # it holds the instances
            self._addresses = array("Q", map(id, objects))

    def take(self, places: list[int], find_class: FindClass) -> dict[int, object] | None:
        """None if one of this worker's classes is not like its parent's."""
        classes = {name: find_class(*name) for name in self._layouts}
        if any(
            not isinstance(c, type) or layout_of(c) != self._layouts[name][0] for name, c in classes.items()
        ):
            return None
        for name, cls in classes.items():
            deque(map(set_class, self._instances[name], repeat(cls)), 0)
        _kept.extend(self._containers)
        return {place: ctypes.cast(self._addresses[place], ctypes.py_object).value for place in places}


_loaded: dict[bytes, _Loaded | None] = {}
# In a worker. To free them would copy each page, and from torch 2.14 a loader's worker drops its dataset.
_kept: list[object] = []


def _tidy() -> None:
    gc.freeze()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def load(fd: int) -> None:
    """In a template."""
    if (key := _key(fd)) not in _loaded:
        _loaded[key] = None
        with suppress(Exception):  # each worker then loads it, and meets the error
            _loaded[key] = _Loaded(fd)
        _tidy()


def unload(key: bytes) -> None:
    """In a template."""
    if _loaded.pop(key, None) is not None:
        gc.unfreeze()
        gc.collect()
        _tidy()


def objects_at(places: list[int], fd: int, find_class: FindClass) -> dict[int, object]:
    """In a worker: the bulk's objects at these places."""
    loaded = _loaded.pop(_key(fd), None) if _loaded else None
    if loaded and (objects := loaded.take(places, find_class)) is not None:
        return objects
    with _opened(fd) as (file, _, _):
        *_, everything = pickle.load(file)
    return {place: everything[place] for place in places}
