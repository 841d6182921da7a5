"""Gives workers one seed for string hashes, which is their parent's wherever that can be known."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager

from spawnsafe.system import commands, settings, variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_VARIABLE = "PYTHONHASHSEED"
_at_start = os.environ.get(_VARIABLE, "")


def _draw() -> str:
    return str(1 + int.from_bytes(os.urandom(4), "big") % (2**32 - 1))


def with_known_seed() -> dict[str, str]:
    """The environment for a Python that is to know its seed, as Python does not tell one that it drew."""
    if os.environ.get(_VARIABLE, "").isdigit():
        return dict(os.environ)
    return {**os.environ, _VARIABLE: _draw(), variables.CHOSE_SEED: "1"}


def hide_chosen_seed() -> None:
    """Takes the seed out of the environment, if it is of our drawing."""
    if os.environ.pop(variables.CHOSE_SEED, None):
        os.environ.pop(_VARIABLE, None)


def restart_with_known_seed() -> None:
    """Runs the same command again with a seed of our drawing, unless the seed is known already."""
    hide_chosen_seed()
    launcher = sys.orig_argv[1 : 1 - len(sys.argv)]
    is_wrapped = launcher.count("-m") > 1 or any(word.endswith(".py") or word == "-c" for word in launcher)
    if _at_start.isdigit() or sys.flags.ignore_environment or is_wrapped:
        return
    commands.become([sys.executable, *sys.orig_argv[1:]], with_known_seed())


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
