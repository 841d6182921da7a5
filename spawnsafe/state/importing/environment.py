"""Gives a worker its parent's environment, folder, search path and arguments, and a fresh `random`.

A spawned worker starts with them, and its import of the program then changes them again. A fork server's
children start with its environment, which is the parent's from when the server started.
"""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Why a variable differs, and the advice.
FROM_SERVER = (
    "the parent changed it after it started the fork server, whose environment workers get",
    "set it before the first worker starts, or pass it as an argument",
)
_FROM_IMPORT = (
    "the worker's import of the program sets it again, and so undoes the parent's later change",
    "use os.environ.setdefault at the top level, or set it under the main guard",
)


def adopt(parents: dict[str, str]) -> None:
    for name in os.environ.keys() - parents.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in parents.items() if os.environ.get(name) != value})


@contextmanager
def kept_from_import(*, repair: bool) -> Iterator[None]:
    """Around an import that the parent has made too, and whose changes the worker therefore has already."""
    variables, lists = dict(os.environ), [(name, getattr(sys, name)) for name in ("path", "argv")]
    contents, folder = [list(each) for _, each in lists], _folder()
    draws = repair and (generator := _generator()) and generator.getstate()
    try:
        yield
    finally:
        if repair:
            for (name, each), items in zip(lists, contents, strict=True):
                each[:] = items
                setattr(sys, name, each)
            if folder and folder != _folder():
                os.chdir(folder)
            if generator := _generator():  # a fork seeds it anew, so that workers draw apart
                generator.setstate(draws) if draws else generator.seed()
        if variables != dict(os.environ):
            inherit(variables, _FROM_IMPORT, repair=repair)


def _generator() -> Any:
    return getattr(sys.modules.get("random"), "_inst", None)


def _folder() -> str | None:
    with suppress(OSError):
        return os.getcwd()
    return None


def _entries(value: str | None) -> list[str] | None:
    """An entry that an import has added to PATH again makes no difference."""
    return None if value is None else list(dict.fromkeys(value.split(os.pathsep)))


def inherit(parents: dict[str, str], why: tuple[str, str], *, repair: bool) -> None:
    """Warns when the worker first reads a variable that differed."""
    own = dict(os.environ)
    differing = {name for name in {*parents, *own} if _entries(parents.get(name)) != _entries(own.get(name))}
    if repair:
        adopt(parents)
    stale = {name: os.environ.get(name) for name in differing}
    if not stale:
        return
    cls: Any = type(os.environ)
    original = cls.__getitem__

    def read(self: Any, name: Any) -> Any:
        is_programs = self is os.environ and name in stale and sys._getframe(1).f_globals is not globals()
        if is_programs and stale.pop(name) == self.get(name):
            from spawnsafe.state.decisions.findings import warn_here

            warn_here(f"os.environ[{name!r}]", "environment", "str", *why, repair)
        return original(self, name)

    cls.__getitem__ = read
