"""Frees a forked child of the imports that its parent's other threads were halfway through.

spawnsafe loads late, and so also in a queue's or a pool's threads. Such a thread is gone in the
child but still owns the module's lock, for which the child's own import would wait for ever.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from importlib import _bootstrap

from spawnsafe.system import settings

_PACKAGES = ("spawnsafe", "cloudpickle", "dill", "psutil")


def forget_orphaned_imports() -> None:
    if not (settings.installed or settings.has_decorated):
        return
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
