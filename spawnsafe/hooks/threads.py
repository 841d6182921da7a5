"""Adds a note to the traceback of a thread that dies under `spawnsafe run`."""

from __future__ import annotations

from spawnsafe.hooks.patching import Patches
from spawnsafe.system import settings
from spawnsafe.system.weakly import weakly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import ExceptHookArgs
    from typing import Any


def patch(threading: Any, patches: Patches) -> None:
    original = threading.excepthook

    def excepthook(args: ExceptHookArgs) -> None:
        original(args)
        if settings.from_outside:
            from spawnsafe.diagnose.thread_crash import add_note

            add_note(args)

    if settings.from_outside:
        patches.set(threading, "excepthook", weakly(excepthook))
