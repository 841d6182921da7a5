"""An attribute that each process builds for itself."""

from __future__ import annotations

import copy
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from spawnsafe.kinds import table
from spawnsafe.kinds.classify import Scope
from spawnsafe.repair.locks import inherited_method, map_state
from spawnsafe.system.weakly import at_fork

Value = TypeVar("Value")

# The instances that have built something here: a weak reference, and a lock for each attribute.
_builders: dict[int, tuple[weakref.ref, dict[str, threading.RLock]]] = {}


class per_process(Generic[Value]):
    """Like `functools.cached_property`, but never pickled or copied, and built anew after a fork.

    The value lives in the instance's `__dict__`, so reading it costs what any attribute costs.
    """

    def __init__(self, func: Callable[[Any], Value]) -> None:
        self.func = func
        self.name = func.__name__
        self.__doc__ = func.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        _never_send(owner, name)

    if TYPE_CHECKING:  # at run time `overload` would keep this module alive: see `system.weakly`

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> per_process[Value]: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> Value: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        key = id(instance)
        try:
            attributes, reference = vars(instance), weakref.ref(instance, partial(_builders.pop, key))
        except TypeError:
            name = type(instance).__name__
            raise TypeError(f"@per_process needs '__dict__' and '__weakref__' in {name}.__slots__") from None
        with _builders.setdefault(key, (reference, {}))[1].setdefault(self.name, threading.RLock()):
            if self.name not in attributes:
                attributes[self.name] = self.func(instance)
            return attributes[self.name]


def _never_send(cls: Any, name: str) -> None:
    inherited = inherited_method(cls, "__reduce_ex__")

    def without(state: dict) -> dict:
        if name in state:
            state = copy.copy(state)
            del state[name]
        return state

    def __reduce_ex__(self: object, protocol: int) -> Any:
        original = inherited(self, protocol)
        reduction = map_state(original, without)
        if type(original) is Scope:  # a @picklable base class, whose scope has to last
            reduction = Scope(reduction)
            reduction.close = lambda: original
        return reduction

    cls.__reduce_ex__ = __reduce_ex__
    table.forget()


def _forget_parents_values() -> None:
    """Drops, in a forked child, the values that the parent built.

    A forked child keeps them alive for good: closing one could end the parent's session.
    """
    for reference, locks in list(_builders.values()):
        attributes = vars(instance) if (instance := reference()) is not None else {}
        for name in locks.keys() & attributes.keys():
            value = attributes.pop(name)
            # LMDB knows that it is in a child. It opens again only once it has been let go.
            if type(value) is not getattr(sys.modules.get("lmdb"), "Environment", None):
                import ctypes

                ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    _builders.clear()


at_fork(after_in_child=_forget_parents_values)
