"""Gives workers one seed for string hashes, which is their parent's wherever that can be known."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager, suppress

from spawnsafe.system import commands, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

_VARIABLE, _CHOSEN = "PYTHONHASHSEED", "SPAWNSAFE_CHOSE_SEED"
_IMPORTER = ("importlib._bootstrap", "_frozen_importlib")  # the outermost frame while `site` is imported
_at_start = os.environ.get(_VARIABLE, "")


def _draw() -> str:
    return str(1 + int.from_bytes(os.urandom(4), "big") % (2**32 - 1))


def with_known_seed() -> dict[str, str]:
    """The environment for a Python that is to know its seed, as Python does not tell one that it drew."""
    if os.environ.get(_VARIABLE, "").isdigit():
        return dict(os.environ)
    return {**os.environ, _VARIABLE: (seed := _draw()), _CHOSEN: seed}


def _restart(*, is_safe: bool) -> None:
    """Runs the same command again with a seed of our drawing, which the second run then hides."""
    if os.environ.pop(_CHOSEN, "") == os.environ.get(_VARIABLE):  # a script in between may have set its own
        del os.environ[_VARIABLE]
    if is_safe and not (_at_start.isdigit() or sys.flags.ignore_environment):
        with suppress(OSError):  # then workers get a seed of their own, and a use of `hash` is reported
            commands.become([sys.executable, *sys.orig_argv[1:]], with_known_seed())


def restart_with_known_seed() -> None:
    """For `run`. A debugger or a profiler that has started it must not be run twice."""
    launcher = sys.orig_argv[1 : 1 - len(sys.argv)]
    is_wrapped = launcher.count("-m") > 1 or any(word.endswith(".py") or word == "-c" for word in launcher)
    _restart(is_safe=not is_wrapped)


def restart_early() -> None:
    """For an interpreter that is starting, and has run none of the program.

    A program that embeds Python has, and on Windows the pid would change.
    """
    names = [os.path.basename(path).lower() for path in (*sys.orig_argv[:1], sys.executable or "")]
    is_python = len(names) == 2 and all(name.startswith("python") for name in names)
    is_starting = [*_callers()][-1] in _IMPORTER  # and not a program that calls `site.addsitedir`
    _restart(is_safe=os.name == "posix" and is_python and is_starting)


def _callers() -> Iterator[object]:
    """The names of the modules on the stack."""
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame.f_globals.get("__name__")
        frame = frame.f_back


@contextmanager
def passed_on() -> Iterator[None]:
    """Puts the seed in the environment while a worker is started, whatever the program has put there."""
    settings.hash_seed = settings.hash_seed or (_at_start if _at_start.isdigit() else _draw())
    settings.hash_variable = before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = settings.hash_seed
    try:
        yield
    finally:
        put_back(before)


def put_back(value: str | None) -> None:
    if value is None:
        os.environ.pop(_VARIABLE, None)
    else:
        os.environ[_VARIABLE] = value
