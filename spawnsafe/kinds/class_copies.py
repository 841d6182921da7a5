"""Rebuilds a class from cloudpickle's recipe, mending where that differs from a forked copy."""

from __future__ import annotations

from spawnsafe.kinds.kind import SendContext, Unmovable
from spawnsafe.program.classes import empty_class, own_slots
from spawnsafe.program.ownership import class_module, class_name, is_heap_type, is_users_class, mro
from spawnsafe.system import cpython

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_IMMUTABLE_TYPE = 1 << 8


def dissect(cls: Any, context: SendContext) -> Reduction:
    """A function that makes an empty class and its arguments, then the state and what fills it in."""
    if not is_heap_type(cls) or cls.__flags__ & _IMMUTABLE_TYPE or class_module(type(cls)) == "_ctypes":
        raise Unmovable("the class is made by compiled code, and has no name by which to import it")
    if not cpython.supports(cpython.CLASSES):
        raise Unmovable("this version of cloudpickle does not say how to rebuild a class")
    from cloudpickle.cloudpickle import _dynamic_class_reduce

    context.shared.setdefault("classes by value", set()).add(id(cls))
    make, args, (attributes, extra), _, _, fill = _dynamic_class_reduce(cls)
    attributes["__qualname__"] = class_name(cls)
    # cloudpickle would give the copy a __dict__. NamedTuple sets the slots itself, and forbids others to.
    if "__slots__" in attributes and "_fields" not in attributes and len(args) == 6:
        args[3]["__slots__"] = attributes["__slots__"]
    origin = type(cls), class_name(cls), cls.__bases__, class_module(cls), own_slots(cls)
    members = {
        name: {key: value for key, value in vars(member).items() if key[0] != "_" or key[-1] != "_"}
        for name, member in cls.__dict__.get("_member_map_", {}).items()
    }
    return _make, (make, args, origin), (fill, (attributes, extra), members), _fill


def _make(make: Any, args: tuple, origin: tuple) -> Any:
    """Makes the class without the user's hooks. What they did arrives with it and with the globals."""
    metaclass, _, bases, _, _ = origin
    wanted = [(owner, "__init_subclass__") for base in bases for owner in mro(base)]
    wanted += [(owner, name) for owner in mro(metaclass) for name in ("__prepare__", "__new__", "__init__")]
    has_hooks = any(name in vars(owner) and is_users_class(owner) for owner, name in wanted)
    return empty_class(*origin) if has_hooks and not hasattr(metaclass, "__members__") else make(*args)


def _fill(cls: Any, state: tuple) -> None:
    fill, contents, members = state
    fill(cls, contents)
    for name, attributes in members.items():  # of an Enum, as its __init__ set them
        vars(cls[name]).update(attributes)
