"""Rebuilds a class from cloudpickle's recipe, mending where that differs from a forked copy."""

from __future__ import annotations

from spawnsafe.kinds.kind import Trip, Unmovable
from spawnsafe.program.ownership import class_module, class_name, is_heap_type, is_users_class, lineage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_IMMUTABLE_TYPE = 1 << 8


def dissect(cls: Any, trip: Trip) -> Reduction:
    """A function that makes an empty class and its arguments, then the state and what fills it in."""
    if not is_heap_type(cls) or cls.__flags__ & _IMMUTABLE_TYPE or class_module(type(cls)) == "_ctypes":
        raise Unmovable("the class is made by compiled code, and has no name by which to import it")
    from cloudpickle.cloudpickle import _dynamic_class_reduce

    trip.shared.setdefault("classes by value", set()).add(id(cls))
    make, args, (attributes, extra), _, _, fill = _dynamic_class_reduce(cls)
    attributes["__qualname__"] = class_name(cls)
    # cloudpickle would give the copy a __dict__. NamedTuple sets the slots itself, and forbids others to.
    if "__slots__" in attributes and "_fields" not in attributes and len(args) == 6:
        args[3]["__slots__"] = attributes["__slots__"]
    members = {
        name: {key: value for key, value in vars(member).items() if key[0] != "_" or key[-1] != "_"}
        for name, member in cls.__dict__.get("_member_map_", {}).items()
    }
    return _make, (make, args, cls.__bases__, type(cls)), (fill, (attributes, extra), members), _fill


def _make(make: Any, args: tuple, bases: tuple, metaclass: type) -> Any:
    """The user's hooks ran when the class was defined. What they did arrives with it and with the globals."""
    wanted = [(owner, "__init_subclass__") for base in bases for owner in lineage(base)]
    wanted += [
        (owner, name) for owner in lineage(metaclass) for name in ("__prepare__", "__new__", "__init__")
    ]
    hooks = {
        (owner, name): vars(owner)[name]
        for owner, name in wanted
        if name in vars(owner) and is_users_class(owner)
    }
    for owner, name in hooks:
        type.__delattr__(owner, name)
    try:
        return make(*args)
    finally:
        for (owner, name), hook in hooks.items():
            type.__setattr__(owner, name, hook)


def _fill(cls: Any, state: tuple) -> None:
    fill, contents, members = state
    fill(cls, contents)
    for name, attributes in members.items():  # of an Enum, as its __init__ set them
        vars(cls[name]).update(attributes)
