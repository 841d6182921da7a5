"""Switches spawnsafe on as an interpreter starts, in the mode that the SPAWNSAFE variable names.

`spawnsafe.pth` calls it, or else `on_path/sitecustomize.py`. The variable reaches every Python below the one
it was set for, so the patches wait until the program imports multiprocessing: most never do.
"""

from __future__ import annotations

import atexit
import os
import sys

from spawnsafe.system import settings, variables
from spawnsafe.system.loaders import find_with

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

# Those after the first may import it, and cannot be patched while they are half made.
_POOL_MODULES = ("multiprocessing", "concurrent.futures.process", "multiprocess", "joblib", "loky")
_HELPER_ENTRIES = ("spawn import spawn_main", "resource_tracker import main", "forkserver import main")
_has_run = False


def run() -> None:
    """Takes the mode from the environment, once: Python reads a venv's .pth files twice."""
    global _has_run
    if _has_run or _is_pools_own(sys.orig_argv):
        return
    _has_run = True
    try:
        mode = variables.read()
    except ValueError as problem:
        _say(f"{problem}, so spawnsafe is off")
        return
    if mode is None:
        return
    if mode["fix"]:
        from spawnsafe.system import hash_seed

        hash_seed.restart_early()
    settings.update(mode)
    switch = _Switch(os.environ.get(variables.START_METHOD))
    if any(name in sys.modules for name in _POOL_MODULES):
        switch.turn_on()
    else:
        sys.meta_path.insert(0, switch)
        atexit.register(switch.withdraw)  # that list outlives every module: see `system.weakly`


def _is_pools_own(command: list[str]) -> bool:
    """Whether this is a worker, a resource tracker or a fork server. Its parent says what mode it has."""
    at = len(command) - len(sys.argv)  # of the script, the module's name or the source after -c
    if at < 1 or sys.argv[0] not in ("-c", "-m"):
        return False
    return "popen_loky_" in command[at] or any(entry in command[at] for entry in _HELPER_ENTRIES)


def _say(text: str) -> None:
    if sys.stderr:
        print(f"spawnsafe: {text}", file=sys.stderr)


class _Switch:
    """An import finder that applies the patches once the first of the pool modules is imported."""

    def __init__(self, start_method: str | None) -> None:
        self._start_method = start_method
        self._depth = 0
        self._is_waiting = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Our own modules import multiprocessing too, and must be whole before they are used.
        if self._is_waiting and (name in _POOL_MODULES or name.startswith("spawnsafe.")):
            return find_with(self, name, path, self._import)
        return None

    def _import(self, module: ModuleType, execute: Callable[[], None]) -> None:
        self._depth += 1
        try:
            execute()
        finally:
            self._depth -= 1
        if self._is_waiting and not self._depth:
            self.turn_on()

    def withdraw(self) -> None:
        self._is_waiting = False
        # A new list, as another thread's import may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def turn_on(self) -> None:
        self.withdraw()
        try:
            from spawnsafe import activation, default_method

            activation.configure({"root_pid": settings.root_pid or os.getpid()})
            if self._start_method:
                default_method.change(self._start_method)
        except Exception as error:  # it would look like a failure of the program's own import
            _say(f"not fully active in this process: {error!r}")
