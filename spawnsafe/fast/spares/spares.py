"""Keeps spare workers for the next pool or epoch, where there is no template.

Each start leaves one spare behind. That begins its imports once the worker is past its own, so as not to
slow it down.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from multiprocessing import util

from spawnsafe.fast.payload import payload_writer
from spawnsafe.fast.spares import free_memory
from spawnsafe.fast.spares.spare import Spare, drop
from spawnsafe.system.weakly import at_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MOST = min(16, max(4, os.cpu_count() or 1))
_SIZE = 1 << 29  # bytes that one is taken to need
_waiting: list[Spare] = []
_faults: set[str] = set()  # the modules that none may import
_lock = threading.Lock()
_at_exit: util.Finalize | None = None


def _importable(modules: list[str]) -> list[str]:
    return modules[: next((at for at, name in enumerate(modules) if name in _faults), None)]


def _next_for(modules: list[str]) -> Spare | None:
    """One that has begun to import these modules, or the first of them."""
    with _lock:
        for spare in _waiting:
            if spare.modules == modules[: len(spare.modules)] and spare.has_begun():
                _waiting.remove(spare)
                return spare
    return None


def _take(modules: list[str]) -> Spare | None:
    """A spare that is as a worker spawned now would be after these imports. Stale ones are dropped."""
    while spare := _next_for(modules):
        is_taken = False
        try:
            if report := spare.report():
                if report.fault:
                    _faults.add(spare.modules[report.imported])
                is_stale = report.fault or spare.origin.has_moved() or spare.origin.what_changed(report.reads)
                if is_taken := not is_stale and spare.take():
                    return spare
        finally:
            if not is_taken:
                drop([spare])
    return None


def _add(modules: list[str]) -> Spare | None:
    global _at_exit
    with _lock:
        unwanted = [spare for spare in _waiting if spare.poll() is not None]
        if len(_waiting) - len(unwanted) >= _MOST:  # those for other work make way
            unwanted += [each for each in _waiting if each.modules != modules and each not in unwanted][:1]
        _waiting[:] = [spare for spare in _waiting if spare not in unwanted]
        drop(unwanted)
        growing = 1 + sum(not spare.has_begun() for spare in _waiting)
        if not modules or len(_waiting) >= _MOST or free_memory.is_short(growing * _SIZE):
            return None
        _at_exit = _at_exit or util.Finalize(None, _drop_all, exitpriority=50)
        with suppress(OSError):
            _waiting.append(Spare(modules))
            return _waiting[-1]
    return None


def start(process: Any, modules: list[str], otherwise: Callable[[Any], Any]) -> Any:
    """Starts a worker, from a spare if there is one, and leaves a new spare behind. Returns its Popen."""
    launch = spare.start if (spare := _take(modules)) else otherwise
    if util.is_exiting() or (successor := _add(_importable(modules))) is None:
        return launch(process)
    payload_writer.spares_to_wake[id(process)] = successor.connection
    try:
        popen = launch(process)
    except BaseException:
        with _lock, suppress(ValueError):
            _waiting.remove(successor)
            drop([successor])
        raise
    finally:
        payload_writer.spares_to_wake.pop(id(process), None)
    with _lock:
        if successor in _waiting:
            successor.follow(popen.pid)
    return popen


def _drop_all() -> None:
    with _lock:
        drop(_waiting)
        _waiting.clear()


def _forget_in_child() -> None:
    global _lock, _at_exit
    _lock, _at_exit = threading.Lock(), None
    while _waiting:
        _waiting.pop().connection.close()


at_fork(after_in_child=_forget_in_child)
