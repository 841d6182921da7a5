"""Keeps a forked child from waiting on what spawnsafe was doing in a queue's or a pool's thread.

That thread is gone in the child, but still owns the locks that it had: of a module that it was
importing, of standard error, and from Python 3.14 of the warnings machinery.
"""

from __future__ import annotations

import sys
from _thread import RLock, get_ident
from contextlib import suppress
from importlib import _bootstrap

from spawnsafe.system import settings
from spawnsafe.system.weakly import at_fork

_PACKAGES = ("spawnsafe", "cloudpickle", "dill", "psutil")

output_lock = RLock()  # held around each use of `warnings` or standard error, which a fork waits out


def watch() -> None:
    at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)


def _before() -> None:
    output_lock.acquire(timeout=1)  # the speaker may itself be waiting for this thread


def _in_parent() -> None:
    with suppress(RuntimeError):
        output_lock.release()


def _in_child() -> None:
    global output_lock
    output_lock = RLock()
    if settings.installed or settings.has_decorated:
        _forget_orphaned_imports()


def _forget_orphaned_imports() -> None:
    locks = getattr(_bootstrap, "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) == get_ident():
            continue
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            package = name.partition(".")[0]
            if package not in _PACKAGES and package not in sys.stdlib_module_names:
                continue  # a user's module must neither run twice nor be used half made
            del sys.modules[name]
        locks.pop(name, None)
