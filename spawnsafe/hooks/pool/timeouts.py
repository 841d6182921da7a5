"""Keeps a pool's waits with a timeout as they are in plain Python, where a lost task times out."""

from __future__ import annotations

import functools
from multiprocessing import TimeoutError

from spawnsafe.hooks.patching import Patches
from spawnsafe.send.roots import LOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TIMED_OUT = "_spawnsafe_timed_out"


def as_lost(error: Exception) -> Exception:
    vars(error)[LOST] = True
    return error


def _timing_out(wait: Any) -> Any:
    @functools.wraps(wait)
    def timed(job: Any, timeout: float | None = None) -> Any:
        vars(job)[_TIMED_OUT] = False  # it is `get` that waits
        try:
            return wait(job, timeout)
        except Exception as error:
            if timeout is None or LOST not in vars(error):
                raise
            raise TimeoutError(str(error)) from error.__cause__

    return timed


def patch(pool: Any, patches: Patches) -> None:
    result = pool.ApplyResult
    wait, ready = result.wait, result.ready

    @functools.wraps(wait)
    def timed_wait(job: Any, timeout: float | None = None) -> None:
        wait(job, timeout)
        if timeout is not None and ready(job) and not job._success and LOST in vars(job._value):
            if vars(job).setdefault(_TIMED_OUT, True):
                from spawnsafe.report.publish import say_once

                say_once(f"a task is lost:\n{job._value}")

    @functools.wraps(ready)
    def is_ready(job: Any) -> bool:
        """False once after such a wait, and then true, so that a loop that polls still ends."""
        if vars(job).get(_TIMED_OUT):
            vars(job)[_TIMED_OUT] = False
            return False
        return bool(ready(job))

    patches.set(result, "wait", timed_wait)
    patches.set(result, "ready", is_ready)
    patches.set(result, "get", _timing_out(result.get))
    patches.set(pool.IMapIterator, "next", _timing_out(pool.IMapIterator.next))
