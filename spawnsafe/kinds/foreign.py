"""Shared libraries that ctypes has loaded, and their functions."""

from __future__ import annotations

from spawnsafe.kinds.kind import PER_PROCESS, Kind, SendContext, Unmovable
from spawnsafe.program.ownership import own_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_SIGNATURE = ("restype", "argtypes", "errcheck")


def _carry_library(library: Any, context: SendContext) -> Reduction:
    import ctypes

    flags, attributes = library._FuncPtr._flags_, own_attributes(library)
    options = {
        "use_errno": bool(flags & ctypes._FUNCFLAG_USE_ERRNO),  # type: ignore[attr-defined]
        "use_last_error": bool(flags & ctypes._FUNCFLAG_USE_LASTERROR),  # type: ignore[attr-defined]
    }
    state = {name: each for name, each in attributes.items() if name not in ("_name", "_handle", "_FuncPtr")}
    return _load, (type(library), library._name, options), state, None, None, _fill


def _load(cls: Any, name: str | None, options: dict) -> Any:
    return cls(name, **options)


def _library_of(function: Any) -> Any:
    held = function._objects.values() if type(function._objects) is dict else ()
    return next((each for each in held if "_FuncPtr" in own_attributes(each)), None)


def _carry_function(function: Any, context: SendContext) -> Reduction:
    if (library := _library_of(function)) is None or "__name__" not in own_attributes(function):
        raise Unmovable("an address means nothing in another process")
    signature = {name: getattr(function, name) for name in _SIGNATURE}
    given = {name: each for name, each in signature.items() if each is not None or name == "restype"}
    return _look_up, (library, function.__name__), given, None, None, _fill


def _function_parts(function: Any) -> list[tuple[str, object]]:
    return [
        (".<state>", _library_of(function)),
        *((f".{name}", getattr(function, name)) for name in _SIGNATURE),
    ]


def _look_up(library: Any, name: str) -> Any:
    return library[name]


def _fill(obj: object, attributes: dict) -> None:
    for name, value in attributes.items():
        setattr(obj, name, value)


KINDS = [
    Kind(
        "pointer",
        types,
        why="it refers to a library that is loaded at an address of this process",
        fix="load the library in the worker",
        edit=PER_PROCESS,
        carry=carry,
        parts=_function_parts if carry is _carry_function else None,
        traits="subclass whole",
    )
    for types, carry in (("ctypes.CDLL", _carry_library), ("_ctypes.CFuncPtr", _carry_function))
]
