"""Generators. One that has not started is only a call that is waiting to be made."""

from __future__ import annotations

import gc
import types
from collections.abc import Iterator

from spawnsafe.kinds import by_value
from spawnsafe.kinds.kind import Call, Kind, SendContext, Unmovable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_STAR_ARGS, _STAR_KWARGS = 4, 8


def _is_new(generator: Any) -> bool:
    import inspect

    return inspect.getgeneratorstate(generator) == inspect.GEN_CREATED


def _arguments(generator: Any) -> dict[str, object]:
    code, values = generator.gi_code, dict(generator.gi_frame.f_locals)
    stars = bool(code.co_flags & _STAR_ARGS) + bool(code.co_flags & _STAR_KWARGS)
    return {
        name: values[name] for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]
    }


def _cells(generator: Any) -> tuple:
    """The real cells, as `f_locals` has only their values. They come last in the frame."""
    count = len(generator.gi_code.co_freevars)
    held = gc.get_referents(generator) + gc.get_referents(generator.gi_frame)
    for function in held:
        if type(function) is types.FunctionType and function.__code__ is generator.gi_code:
            return function.__closure__ or ()
    return tuple([cell for cell in held if type(cell) is types.CellType][-count:]) if count else ()


def _carry(generator: Any, context: SendContext) -> Reduction:
    if generator.gi_frame is None:
        return _exhausted, ()
    if not _is_new(generator):
        raise Unmovable(
            "it has already started, and a suspended generator can be neither copied nor restarted"
        )
    code, arguments = generator.gi_code, tuple(_arguments(generator).values())
    positional = code.replace(
        co_argcount=len(arguments),
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~(_STAR_ARGS | _STAR_KWARGS),
    )
    namespace, additions = by_value.send_namespace(code, generator.gi_frame.f_globals, context)
    function, args = by_value.reduce_bytecode(positional)
    return _restart, (Call(function, *args), namespace, additions, _cells(generator), arguments)


def _restart(code: types.CodeType, namespace: dict, additions: dict, cells: tuple, arguments: tuple) -> Any:
    by_value.add_globals(namespace, additions)
    return types.FunctionType(code, namespace, closure=cells)(*arguments)


def _exhausted() -> Iterator[object]:
    yield from ()


def _parts(generator: Any) -> Iterator[tuple[str, object]]:
    for name, value in _arguments(generator).items():
        yield f".gi_frame.f_locals[{name!r}]", value
    yield from by_value.closure_parts(generator.gi_code, _cells(generator))
    yield from by_value.global_parts(generator.gi_code, generator.gi_frame.f_globals)


KINDS = [
    Kind(
        "generator",
        "builtins.generator",
        why="pickle cannot send a generator",
        fix="send the generator function and its arguments, and call it in the worker",
        carry=_carry,
        parts=lambda generator: _parts(generator) if generator.gi_frame else (),
    ),
    Kind(
        "running code",
        "builtins.coroutine builtins.async_generator builtins.frame builtins.traceback",
        why="it is a paused piece of this process's stack",
        fix="send the function and its arguments, or for a traceback its text",
    ),
]
