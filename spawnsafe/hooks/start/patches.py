"""The patches around a worker's start. The work itself is in `parent`, which loads at the first start."""

from __future__ import annotations

import functools
import os
import sys
from contextlib import nullcontext, suppress

from spawnsafe.hooks import pickler
from spawnsafe.hooks.patching import Patches, hide_our_frames
from spawnsafe.system import cpython, hash_seed, packages, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from multiprocessing.process import BaseProcess
    from typing import Any

AFTER_START = "_spawnsafe_after_start"  # on a Popen: what the parent does while the worker comes up


def patch_dump(writer_for: Callable[[BaseProcess], Any], reduction: Any, patches: Patches) -> None:
    """Takes over `reduction.dump`, which each Popen calls for the preparation data and then for the Process.

    `writer_for` may give a writer that takes the Process in place of the worker's pipe.
    """
    original = reduction.dump

    @functools.wraps(original)
    def dump(obj: object, file: Any, protocol: int | None = None) -> None:
        popen = reduction.context.get_spawning_popen()
        if not (popen and (settings.installed or settings.has_decorated) and cpython.supports(cpython.START)):
            return original(obj, file, protocol)
        if type(obj) is dict and "sys_path" in obj and "_spawnsafe_preparation" not in vars(popen):
            popen._spawnsafe_preparation = obj  # what it must say depends on the Process
            return None
        try:
            from spawnsafe.hooks.start.parent import Launch
        except OSError:  # no descriptor is left to read our modules, and fix mode cannot do without them
            if settings.fix:
                raise
            original(vars(popen).pop("_spawnsafe_preparation"), file, protocol)
            return original(obj, file, protocol)
        launch = Launch(popen, vars(popen).pop("_spawnsafe_preparation", None), obj, file, protocol)
        is_ours = pickler.is_unpatched(original) and pickler.is_our_dump(reduction.ForkingPickler)
        is_ours |= original.__module__ == f"{packages.COPY}.reduction"
        if after_start := launch.write(writer_for, None if is_ours else original):
            setattr(popen, AFTER_START, after_start)
        return None

    patches.set(reduction, "dump", dump)


def patch_process(process: Any, patches: Patches) -> None:
    """Wraps `start`, to tidy its traceback and to finish what has to wait until the worker exists."""
    original = process.BaseProcess.start

    @functools.wraps(original)
    def start(self: BaseProcess) -> None:
        try:
            from spawnsafe.system import handover, said
        except OSError:  # no descriptor is left
            return original(self)
        if settings.installed:
            said.share()  # before a fork, too
        if settings.fix and _forks(self):
            from spawnsafe.report.errors import TransferError
            from spawnsafe.system import stop

            stop.watch(TransferError)
        try:
            with hash_seed.passed_on() if settings.fix and not _forks(self) else nullcontext():
                original(self)
        except Exception as error:
            hide_our_frames(error)
            _explain_surroundings(error)
            raise
        finally:
            handover.release_held()
        if after_start := getattr(vars(self).get("_popen"), "__dict__", {}).pop(AFTER_START, None):
            after_start()
        return None

    patches.set(process.BaseProcess, "start", start)


def _explain_surroundings(error: Exception) -> None:
    with suppress(Exception):
        from spawnsafe.diagnose import surroundings
        from spawnsafe.report import publish

        if settings.installed and not publish.has_report(error) and (report := surroundings.of_start(error)):
            publish.attach(error, report)


def _forks(process: BaseProcess) -> bool:
    return (
        getattr(process, "_start_method", None) or packages.of_process(process).get_start_method()
    ) == "fork"


def patch_get_context(context: Any, patches: Patches) -> None:
    """Notes the start methods that the program asks for by name."""
    original = context.BaseContext.get_context

    @functools.wraps(original)
    def get_context(self: Any, method: str | None = None) -> Any:
        frame: Any = sys._getframe(1)
        frame = frame.f_back if frame.f_code.co_name == "get_context" and frame.f_back else frame
        asker = frame.f_globals.get("__name__")
        if method and asker not in (context.__name__, __name__, "torch.utils.data.dataloader"):
            settings.methods_named.add(method)
        return original(self, method)

    patches.set(context.BaseContext, "get_context", get_context)


def patch_fork_server(util: Any, patches: Patches) -> None:
    """Boots spawnsafe in the fork server, which from Python 3.14 imports the script for its workers."""
    if (original := getattr(util, "spawnv_passfds", None)) is None:
        return

    def spawnv_passfds(path: Any, args: Any, passfds: Any) -> int:
        is_server = any("forkserver import main" in os.fsdecode(arg) for arg in args)
        if is_server and settings.installed and cpython.supports(cpython.START):
            from spawnsafe.hooks.start.parent import fork_server_command

            args = fork_server_command(args)
        if settings.fix:  # a terminal UI's sys.stderr gives -1 for its descriptor
            passfds = [fd for fd in passfds if fd >= 0]
        try:
            return original(path, args, passfds)
        except Exception as error:  # the resource tracker is started outside `start`, by the first lock
            _explain_surroundings(error)
            raise

    patches.set(util, "spawnv_passfds", spawnv_passfds)


def prefer_method(method: str) -> Callable[[], None]:
    """Changes the default start method, and returns the undoing.

    `set_start_method` would make the program's own call fail with "context has already been set".
    """
    from multiprocessing import context, get_context

    default: Any = context._default_context
    before = default._default_context, default._actual_context
    default._default_context, default._actual_context = get_context(method), None

    def restore() -> None:
        default._default_context, default._actual_context = before

    return restore
