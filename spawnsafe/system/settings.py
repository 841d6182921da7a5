"""The mode of this process. Children are given a copy when they start."""

from __future__ import annotations

import time

SCRIPT = ""  # among `packages` it stands for the script, whose module has no name to import

installed = False
fix = False
fast = False
inherit = True
packages: tuple[str, ...] = ()  # installed ones that count as the program's
report_file: str | None = None
from_outside = False  # switched on by `run` or SPAWNSAFE, and not by the program itself
root_pid = 0  # of the process that installed spawnsafe
began = time.time()  # when that process did
cli_flags: tuple[str, ...] = ()  # the switches on the command line, or in SPAWNSAFE
skips_script = False  # in fix mode, once the script is seen to start workers from its unguarded top level
calls_only = False  # installed for `in_every_worker` alone, so that nothing is compared
hash_seed = ""  # the workers', in fix mode
hash_variable: str | None = None  # PYTHONHASHSEED as the program has it

_INHERITED = (
    "installed fix fast inherit packages report_file from_outside root_pid cli_flags skips_script"
    " calls_only hash_seed hash_variable began"
).split()

# Not part of the mode: these record what has happened in this process.
has_decorated = False
has_spawned = False
is_spawned = False
worker_calls: list[tuple] = []  # given to `in_every_worker`
methods_named: set[str] = set()  # those that the program has given to `get_context`


def snapshot() -> dict[str, object]:
    return {name: globals()[name] for name in _INHERITED}


def update(values: dict[str, object]) -> None:
    globals().update(values)
