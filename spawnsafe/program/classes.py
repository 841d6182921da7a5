"""Makes a class without running the hooks that ran when the parent defined it."""

from __future__ import annotations

from _abc import _abc_init  # type: ignore[import-not-found]
from abc import ABCMeta
from contextlib import suppress
from types import MemberDescriptorType

from spawnsafe.program.namespaces import functions_behind
from spawnsafe.program.ownership import mro

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Interruption(Exception):
    """Ends the making of a class.

    `__set_name__` is called once a class is complete, and before `__init_subclass__`.
    """

    cls: Any = None

    def __set_name__(self, owner: type, name: str) -> None:
        self.cls = owner
        raise self


def empty_class(metaclass: type, qualified: str, bases: tuple, module: str, slots: list[str] | None) -> Any:
    """Makes a class with no attributes.

    Neither the metaclass nor `__init_subclass__` sees it. What they did arrives with its attributes.
    """
    interruption = _Interruption()
    names = {"__module__": module, "__qualname__": qualified, "_spawnsafe_interruption": interruption}
    with suppress(_Interruption, RuntimeError):  # up to Python 3.11 the one is wrapped in the other
        type.__new__(
            metaclass,
            qualified.rpartition(".")[2],
            bases,
            names if slots is None else names | {"__slots__": tuple(slots)},
        )
    type.__delattr__(interruption.cls, "_spawnsafe_interruption")
    if issubclass(metaclass, ABCMeta):
        _abc_init(interruption.cls)
    return interruption.cls


def own_slots(cls: type) -> list[str] | None:
    """The slots that a class adds, under the names by which it holds them."""
    names = [name for name, value in vars(cls).items() if type(value) is MemberDescriptorType]
    return (
        [*names, *sorted({"__dict__", "__weakref__"} & vars(cls).keys())]
        if "__slots__" in vars(cls)
        else None
    )


def constructor_parameters(cls: type) -> set[str]:
    """Those of each `__init__` in Python that the class has or inherits."""
    constructors = (vars(base).get("__init__") for base in mro(cls))
    codes = (function.__code__ for each in constructors for function in functions_behind(each))
    return {name for code in codes for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
