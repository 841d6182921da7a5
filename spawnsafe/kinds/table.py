"""The table of kinds, and the users' additions to it."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable

from spawnsafe.kinds import (
    arrays,
    classes,
    clients,
    code,
    files,
    foreign,
    generators,
    iterators,
    last_resort,
    lmdb,
    models,
    processes,
    tensors,
    threads,
    values,
)
from spawnsafe.kinds.kind import FINE, Kind, fails_alone
from spawnsafe.program.namespaces import canonical
from spawnsafe.program.ownership import class_module, class_name, defining_class, dotted_name, mro
from spawnsafe.system.packages import standard_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Of several kinds for one object, the first that applies is taken.
KINDS = [
    kind
    for family in (
        code,
        generators,
        iterators,
        threads,
        processes,
        files,
        arrays,
        tensors,
        models,
        foreign,
        values,
        clients,
        lmdb,
        classes,
        last_resort,
    )
    for kind in family.KINDS
]

_BY_TYPE: dict[str, list[Kind]] = {}
for _kind in KINDS:
    for _name in _kind.types:
        _BY_TYPE.setdefault(_name, []).append(_kind)

# The standard library's hooks that do nothing but hand over the object's contents.
_HARMLESS_MODULES = frozenset(
    "builtins collections _collections types datetime _datetime decimal fractions enum pathlib pathlib._local"
    " uuid dataclasses functools".split()
)
_MOST_CACHED = 4096

registered: dict[str, Callable[[Any], Any]] = {}
_kinds_by_class: dict[type, list[Kind]] = {}
_harmless_by_class: dict[type, bool] = {}
plain_classes: set[type] = set()  # classes seen to pickle plainly, at whose instances no pickler need look
# By id, the functions and classes that every worker so far finds by name: their namespace and that name.
named_code: dict[int, tuple[dict, str, object]] = {}


def forget() -> None:
    named_code.clear()
    _kinds_by_class.clear()
    _harmless_by_class.clear()
    plain_classes.clear()


atexit.register(forget)  # the classes lead to the user's globals: see `system.weakly`


def register(cls: type | str, reducer: Callable[[Any], Any]) -> None:
    if not callable(reducer):
        raise TypeError("the reducer must be a function that takes the object and returns (callable, args)")
    if not (isinstance(cls, type) or (isinstance(cls, str) and "." in cls)):
        raise TypeError("register() takes a class or a dotted name, such as 'redis.client.Redis'")
    registered[cls if isinstance(cls, str) else f"{canonical(class_module(cls))}.{class_name(cls)}"] = reducer
    forget()


def adopt(parents: dict[str, Callable[[Any], Any]]) -> None:
    registered.update(parents)
    forget()


def _registered_kinds(base: type) -> list[Kind]:
    """The kinds for a reducer that the user has registered.

    A class is known by where it is defined, and by any package above that which exports it.
    """
    module, name = canonical(class_module(base)), class_name(base)
    for key, reducer in registered.items():
        package, _, exported = key.rpartition(".")
        if (
            key == f"{module}.{name}"
            or getattr(sys.modules.get(package), "__dict__", {}).get(exported) is base
        ):
            options: dict[str, Any] = {
                "carry": lambda obj, context, reducer=reducer: reducer(obj),
                "traits": "subclass reducer whole",
            }
            why, fix = (
                "pickle cannot send it without the reducer that is registered for it",
                "give its class a __reduce__",
            )
            return [
                Kind("registered", key, when=fails_alone, why=why, fix=fix, **options),
                Kind("registered", key, plain_python=FINE, **options),
            ]
    return []


def kinds_of(cls: type) -> list[Kind]:
    if (known := _kinds_by_class.get(cls)) is not None:
        return known
    if len(_kinds_by_class) > _MOST_CACHED:  # the cache must not keep local classes alive for ever
        forget()
    found: set[Kind] = set()
    for base in mro(cls):
        found.update(_BY_TYPE.get(standard_name(dotted_name(base)), ()))
        # A subclass that says how it is pickled is left to do so. pickle never asks a metaclass.
        if (
            not issubclass(cls, type)
            and not _keeps_nature(base)
            and base.__dict__.keys() & classes.PICKLING_HOOKS
        ):
            break
    if defining_class(cls, "__getattr__"):
        found.update(_BY_TYPE["__getattr__"])
    users = [kind for base in mro(cls) if registered for kind in _registered_kinds(base)]
    kinds = _kinds_by_class[cls] = users + sorted(found, key=KINDS.index)
    return kinds


def _keeps_nature(base: type) -> bool:
    """Whether this class's hooks still end in its base class's way of pickling."""
    return class_module(base).partition(".")[0] in (
        "builtins",
        "_io",
        "multiprocessing",
        "multiprocess",
        "numpy",
        "torch",
        "_ctypes",
    )


def pickles_plainly(cls: type) -> bool:
    """Whether pickling an instance runs no code that could fail, have an effect or need a repair."""
    if (harmless := _harmless_by_class.get(cls)) is None:
        harmless = _harmless_by_class[cls] = _is_harmless(cls)
    return harmless


def _is_harmless(cls: type) -> bool:
    if kinds_of(cls) or any(defining_class(cls, name) for name in ("__del__", "__getattr__", "__self__")):
        return False
    hooks = [
        (owner, name)
        for name in (*classes.PICKLING_HOOKS, "__getattribute__")
        if (owner := defining_class(cls, name))
    ]
    return all(
        (getattr(owner.__dict__[name], "__module__", None) or class_module(owner)) in _HARMLESS_MODULES
        for owner, name in hooks
    )
