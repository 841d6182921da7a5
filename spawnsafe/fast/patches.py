"""Where fast mode plugs into a worker's start. The rest of it loads when the mode is first used."""

from __future__ import annotations

import os
import sys
from functools import partial

from spawnsafe.system import cpython, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from multiprocessing.process import BaseProcess
    from typing import Any

    from spawnsafe.fast.payload.payload_writer import PayloadWriter
    from spawnsafe.hooks.patching import Patches


def payload_writer(process: BaseProcess) -> PayloadWriter | None:
    if not settings.fast:
        return None
    from spawnsafe.fast.payload.payload_writer import PayloadWriter

    return PayloadWriter(process)


def warm_early() -> None:
    """Lets a template import the program's packages while this process does."""
    if settings.fast and sys.platform == "linux" and settings.root_pid == os.getpid():
        from spawnsafe.fast import early

        early.begin()


def patch_popen(context: Any, patches: Patches) -> None:
    """Lets a template or a spare start the workers."""
    for name, method in (("SpawnProcess", "spawn"), ("ForkServerProcess", "forkserver")):
        if hasattr(cls := getattr(context, name, None), "_Popen"):
            patches.set(cls, "_Popen", staticmethod(partial(_popen, cls._Popen, method)))  # type: ignore[union-attr]


def _popen(original: Callable[[BaseProcess], Any], method: str, process: BaseProcess) -> Any:
    if not (settings.fast and cpython.supports(cpython.START)):
        return original(process)
    try:
        from spawnsafe.fast.template_choice import popen
    except OSError:  # no descriptor is left to read our modules
        return original(process)
    return popen(process, method, original)
