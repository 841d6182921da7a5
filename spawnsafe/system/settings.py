"""The mode of this process. Children are given a copy when they start."""

from __future__ import annotations

installed = False
fix = False
fast = False
inherit = True
packages: tuple[str, ...] = ()  # installed ones that count as the program's
report_file: str | None = None
note_threads = False
origin = 0  # the pid of the process that installed spawnsafe
demanded: tuple[str, ...] = ()  # the switches on the command line

_INHERITED = (
    "installed",
    "fix",
    "fast",
    "inherit",
    "packages",
    "report_file",
    "note_threads",
    "origin",
    "demanded",
)

# Not part of the mode: these record what has happened in this process.
has_decorated = False
has_spawned = False
methods_named: set[str] = set()  # those that the program has given to `get_context`


def snapshot() -> dict[str, object]:
    return {name: globals()[name] for name in _INHERITED}


def update(values: dict[str, object]) -> None:
    globals().update(values)
