"""Applies and undoes the patches, so that they are in step with the settings."""

from __future__ import annotations

from _thread import RLock
from functools import partial

from spawnsafe.fast import patches as fast
from spawnsafe.hooks import cuda, pickler, threads
from spawnsafe.hooks.patching import Patches
from spawnsafe.hooks.start import patches as start
from spawnsafe.system import cpython, forks, settings
from spawnsafe.system.weakly import at_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

_changing = RLock()
_pickling: Patches | None = None  # all that @picklable needs
_channels: Patches | None = None

forks.watch()
at_fork(after_in_child=cuda.watch_forked_child)


def _patch_queue(module: ModuleType, patches: Patches) -> None:
    from spawnsafe.hooks import queue

    queue.patch(module, patches)


def _patch_pool(module: ModuleType, patches: Patches) -> None:
    from spawnsafe.hooks.pool import patches as pool

    pool.patch(module, patches)


def _patch_executor(module: ModuleType, patches: Patches) -> None:
    from spawnsafe.hooks import executor

    executor.patch(module, patches)


def _patch_loky(module: ModuleType, patches: Patches) -> None:
    from spawnsafe.hooks.neighbours import loky

    loky.patch(module, patches)


def _patch_multiprocess(module: ModuleType, patches: Patches) -> None:
    from spawnsafe.hooks.neighbours import multiprocess

    multiprocess.patch(module, patches)


def configure(values: dict[str, object]) -> None:
    """Changes these settings."""
    global _pickling, _channels
    with _changing:
        settings.update(values)
        if not cpython.supports(cpython.MESSAGES):
            return
        if _pickling is None and (settings.installed or settings.has_decorated):
            _pickling = Patches()
            _pickling.on_import("multiprocessing.reduction", pickler.patch_dumps)
            _pickling.on_import("multiprocessing.reduction", partial(start.patch_dump, fast.payload_writer))
            _pickling.on_import("multiprocessing.process", start.patch_process)
        if _channels is None and settings.installed:
            _channels = Patches()
            _channels.on_import("multiprocessing.reduction", pickler.patch_loads)
            _channels.on_import("multiprocessing.context", start.patch_get_context)
            _channels.on_import("multiprocessing.context", fast.patch_popen)
            _channels.on_import("multiprocessing.util", start.patch_fork_server)
            _channels.on_import("multiprocessing.queues", _patch_queue)
            _channels.on_import("multiprocessing.pool", _patch_pool)
            _channels.on_import("concurrent.futures.process", _patch_executor)
            _channels.on_import("loky.backend.reduction", _patch_loky)
            _channels.on_import("joblib.externals.loky.backend.reduction", _patch_loky)
            _channels.on_import("multiprocess", _patch_multiprocess)
            _channels.on_import("threading", threads.patch)
        if _channels is not None and not settings.installed:
            _channels.undo()
            _channels = None
        if _pickling is not None and not (settings.installed or settings.has_decorated):
            _pickling.undo()
            _pickling = None
