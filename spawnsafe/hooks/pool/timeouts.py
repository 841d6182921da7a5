"""Keeps a pool's waits with a timeout as they are in plain Python, where a lost task never finishes."""

from __future__ import annotations

import functools
import sys
import time

from spawnsafe.hooks.patching import Patches
from spawnsafe.send.roots import LOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PATIENCE = 10.0  # seconds for which a program may poll a lost task, before it counts as waiting for ever
_PAUSE = 0.1  # stands in for a timeout, so that a loop around the wait does not spin
_POLLED_SINCE, _POSTPONED = "_spawnsafe_polled_since", "_spawnsafe_postponed"

untold: dict[tuple[type, int], str] = {}  # by job, the losses that no wait has come upon yet


def as_lost(error: Exception) -> Exception:
    vars(error)[LOST] = True
    return error


def is_lost(value: object) -> bool:
    return isinstance(value, Exception) and LOST in vars(value)


def key_of(job: Any) -> tuple[type, int]:
    return type(job), job._job


def tell(text: str) -> None:
    from spawnsafe.report.publish import say_once

    say_once(f"a task is lost:\n{text}")


def _tell_of(job: Any) -> None:
    """For a program that goes on without the error."""
    if text := untold.pop(key_of(job), None):
        tell(text)


def patch(pool: Any, patches: Patches) -> None:
    result, iterator = pool.ApplyResult, pool.IMapIterator
    get, wait, ready, take = result.get, result.wait, result.ready, iterator.next

    def has_lost(job: Any) -> bool:
        """For the program's own calls. `get` makes them too, and must see the error."""
        is_failed = bool(ready(job)) and not job._success
        return is_failed and is_lost(job._value) and sys._getframe(2).f_code is not get.__code__

    def as_raised(job: Any, error: Exception, timeout: float | None) -> Exception:
        if timeout is None:
            untold.pop(key_of(job), None)
            return error
        _tell_of(job)
        time.sleep(max(0, min(timeout, _PAUSE)))
        timed_out: Exception = pool.TimeoutError(str(error))
        timed_out.__cause__ = error.__cause__
        return timed_out

    @functools.wraps(get)
    def timed_get(job: Any, timeout: float | None = None) -> Any:
        try:
            return get(job, timeout)
        except Exception as error:
            if not is_lost(error):
                raise
        raise as_raised(job, job._value, timeout)

    @functools.wraps(wait)
    def timed_wait(job: Any, timeout: float | None = None) -> None:
        wait(job, timeout)
        if has_lost(job):
            _tell_of(job)
            if timeout is None:  # plain Python would never return
                vars(job)[_POLLED_SINCE] = float("-inf")
            else:
                time.sleep(max(0, min(timeout, _PAUSE)))

    @functools.wraps(ready)
    def is_ready(job: Any) -> bool:
        if not has_lost(job):
            return bool(ready(job))
        _tell_of(job)
        now = time.monotonic()
        return bool(now - vars(job).setdefault(_POLLED_SINCE, now) > _PATIENCE)

    @functools.wraps(take)
    def timed_next(job: Any, timeout: float | None = None) -> Any:
        """Where results come in any order, a timeout comes after all the others, as in plain Python."""
        while True:
            try:
                return take(job, timeout)
            except StopIteration:
                if not vars(job).get(_POSTPONED):
                    raise
                lost = vars(job)[_POSTPONED].pop()
            except Exception as error:
                if not is_lost(error):
                    raise
                lost = error
                if timeout is not None and isinstance(job, pool.IMapUnorderedIterator):
                    vars(job).setdefault(_POSTPONED, []).append(error.with_traceback(None))
                    continue
            raise as_raised(job, lost, timeout)

    patches.set(result, "get", timed_get)
    patches.set(result, "wait", timed_wait)
    patches.set(result, "ready", is_ready)
    patches.set(iterator, "next", timed_next)
    patches.set(iterator, "__next__", timed_next)
