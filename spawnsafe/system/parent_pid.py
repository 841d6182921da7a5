"""Makes `os.getppid()` in a fork server's worker give the process that started it, while that lives."""

from __future__ import annotations

import functools
import os
import sys
from multiprocessing import parent_process
from types import FunctionType


def look_past(server: int, parent: int) -> None:
    original, starter = os.getppid, parent_process

    def getppid() -> int:
        if (pid := original()) != server:
            return pid
        process = starter()  # None while the worker is starting
        return parent if process is None or process.is_alive() else pid

    # Without our globals, which `os` would keep alive past the orderly part of a teardown.
    bare = functools.wraps(original)(FunctionType(getppid.__code__, {}, closure=getppid.__closure__))
    os.getppid = sys.modules["posix"].getppid = bare  # type: ignore[attr-defined]
