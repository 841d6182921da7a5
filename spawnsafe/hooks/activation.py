"""Keeps the patches in step with the settings."""

from __future__ import annotations

from _thread import RLock

from spawnsafe.hooks import messages, start
from spawnsafe.hooks.patching import Patches
from spawnsafe.system import forks, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_changing = RLock()
_pickling: Patches | None = None  # all that @picklable needs
_channels: Patches | None = None

forks.watch()


def _lazily(name: str) -> Callable[[Any, Patches], None]:
    def patch(module: Any, patches: Patches) -> None:
        __import__(f"spawnsafe.hooks.{name}", fromlist=["patch"]).patch(module, patches)

    return patch


def configure(values: dict[str, object]) -> None:
    global _pickling, _channels
    with _changing:
        settings.update(values)
        if _pickling is None and (settings.installed or settings.has_decorated):
            _pickling = Patches()
            _pickling.on_import("multiprocessing.reduction", messages.patch)
            _pickling.on_import("multiprocessing.reduction", start.patch_dump)
            _pickling.on_import("multiprocessing.process", start.patch_process)
        if _channels is None and settings.installed:
            _channels = Patches()
            _channels.on_import("multiprocessing.reduction", messages.patch_loads)
            _channels.on_import("multiprocessing.context", start.patch_contexts)
            _channels.on_import("multiprocessing.util", start.patch_exec)
            _channels.on_import("multiprocessing.queues", _lazily("queues"))
            _channels.on_import("multiprocessing.pool", _lazily("pools"))
            _channels.on_import("concurrent.futures.process", _lazily("executors"))
            _channels.on_import("threading", start.patch_threads)
        if _channels is not None and not settings.installed:
            _channels.undo()
            _channels = None
        if _pickling is not None and not (settings.installed or settings.has_decorated):
            _pickling.undo()
            _pickling = None
