"""The classes whose instances can be loaded without the class, and be given it afterwards."""

from __future__ import annotations

import copyreg
from collections import namedtuple
from functools import cache
from types import GetSetDescriptorType, MemberDescriptorType

from spawnsafe.kinds.classes import PICKLING_HOOKS
from spawnsafe.program.ownership import class_attribute, defining_class, is_heap_type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Layout = tuple[type, tuple[str, ...]]  # `object` or `tuple`, and the `__slots__` of a class like it

HOOKS = (*PICKLING_HOOKS, "__setstate__", "__new__", "__getattr__", "__getattribute__", "__del__")
SPECIAL_SLOTS = ("__dict__", "__weakref__")
set_class = vars(object)["__class__"].__set__
_GETNEWARGS = vars(namedtuple("Example", ""))["__getnewargs__"].__code__


def _is_named_tuple(cls: Any) -> bool:
    """Whether it is made and pickled by the methods that `namedtuple` has written for it."""
    new, get = (class_attribute(cls, name) for name in ("__new__", "__getnewargs__"))
    return (
        getattr(get, "__code__", None) is _GETNEWARGS
        and "_tuple_new" in getattr(getattr(new, "__func__", None), "__globals__", ())
        and defining_class(cls, "__iter__") is tuple
        and not cls.__dictoffset__
    )


def layout_of(cls: Any) -> Layout | None:
    """None if pickling or loading an instance would run code of the class's."""
    hooks = {name for name in HOOKS if defining_class(cls, name) not in (None, object, tuple)}
    if not is_heap_type(cls) or class_attribute(cls, "__class__") is not vars(object)["__class__"]:
        return None
    if hooks:
        return (
            _if_alike(cls, (tuple, ()))
            if hooks == {"__new__", "__getnewargs__"} and _is_named_tuple(cls)
            else None
        )
    slots = tuple(copyreg._slotnames(cls))  # type: ignore[attr-defined]
    is_direct = all(type(class_attribute(cls, name)) is MemberDescriptorType for name in slots)
    if not is_direct or (slots and defining_class(cls, "__setattr__") is not object):
        return None
    if cls.__dictoffset__ and type(class_attribute(cls, "__dict__")) is not GetSetDescriptorType:
        return None
    special = zip(SPECIAL_SLOTS, (cls.__dictoffset__, cls.__weakrefoffset__), strict=True)
    return _if_alike(cls, (object, (*slots, *(name for name, offset in special if offset))))


def _if_alike(cls: type, layout: Layout) -> Layout | None:
    try:
        set_class(_example(layout)(), cls)
    except TypeError:
        return None
    return None if getattr(cls, "__abstractmethods__", None) else layout


def stand_in(layout: Layout) -> type:
    """A new class, whose instances can become those of any class with this layout."""
    return type("StandIn", (layout[0],), {"__slots__": layout[1]})


_example = cache(stand_in)
