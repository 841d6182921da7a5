"""The patches around a worker's start. The work itself is in `launch`, which loads at the first start."""

from __future__ import annotations

import functools
import os
import sys
from _thread import get_ident

from spawnsafe.hooks import messages
from spawnsafe.hooks.patching import Patches, hide_our_frames, require
from spawnsafe.system import settings
from spawnsafe.system.weakly import weakly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# By thread: the boot code and descriptors for the template that it is about to start.
next_server: dict[int, tuple[str, list[int]]] = {}


def patch_dump(reduction: Any, patches: Patches) -> None:
    """Each kind of Popen calls `reduction.dump` twice: for the preparation data, then for the Process."""
    require(reduction, "dump context pickle")
    require(reduction.context, "get_spawning_popen")
    original = reduction.dump

    @functools.wraps(original)
    def dump(obj: object, file: Any, protocol: int | None = None) -> None:
        popen = reduction.context.get_spawning_popen()
        if popen is None or not (settings.installed or settings.has_decorated):
            return original(obj, file, protocol)
        if type(obj) is dict and "sys_path" in obj and "_spawnsafe_preparation" not in vars(popen):
            popen._spawnsafe_preparation = obj  # what it must say depends on the Process
            return None
        from spawnsafe.hooks.launch import launch

        preparation = vars(popen).pop("_spawnsafe_preparation", None)
        ours = messages.is_stock(original) and messages.is_our_dump(reduction.ForkingPickler)
        return launch(popen, preparation, obj, file, protocol, None if ours else original)

    patches.set(reduction, "dump", dump)


def patch_process(process: Any, patches: Patches) -> None:
    original = process.BaseProcess.start

    @functools.wraps(original)
    def start(self: Any) -> None:
        from spawnsafe.system import internals, ledger

        if settings.installed:
            ledger.share()  # before a fork, too
        try:
            original(self)
        except Exception as error:
            hide_our_frames(error)
            raise
        finally:
            internals.release_held()
        # Explain mode's snapshot is taken while the worker's interpreter comes up.
        if finish := getattr(self._popen, "__dict__", {}).pop("_spawnsafe_finish", None):
            try:
                finish()
            except Exception as fault:
                from spawnsafe.hooks.transfer import confess

                confess(fault)

    patches.set(process.BaseProcess, "start", start)


def patch_contexts(context: Any, patches: Patches) -> None:
    original = context.BaseContext.get_context

    @functools.wraps(original)
    def get_context(self: Any, method: str | None = None) -> Any:
        frame: Any = sys._getframe(1)
        frame = frame.f_back if frame.f_code.co_name == "get_context" and frame.f_back else frame
        if method and frame.f_globals.get("__name__") not in (
            context.__name__,
            "torch.utils.data.dataloader",
        ):
            settings.methods_named.add(method)
        return original(self, method)

    patches.set(context.BaseContext, "get_context", get_context)
    if sys.platform != "linux":
        return
    require(context, "SpawnProcess ForkServerProcess")
    for cls, method in ((context.SpawnProcess, "spawn"), (context.ForkServerProcess, "forkserver")):
        require(cls, "_Popen")
        patches.set(cls, "_Popen", staticmethod(functools.partial(_popen, cls._Popen, method)))


def _popen(original: Any, method: str, process: Any) -> Any:
    if not settings.fast:
        return original(process)
    from spawnsafe.hooks.template_choice import popen

    return popen(process, method, original)


def patch_exec(util: Any, patches: Patches) -> None:
    """From 3.14 the fork server imports the script, before any worker could bring spawnsafe along."""
    require(util, "spawnv_passfds")
    original = util.spawnv_passfds

    def spawnv_passfds(path: Any, args: Any, passfds: Any) -> int:
        servers = [at for at, arg in enumerate(args) if "forkserver import main" in os.fsdecode(arg)]
        if servers and settings.installed:
            from spawnsafe.hooks.launch import fork_server_command

            at, (boot, fds) = servers[0], next_server.get(get_ident()) or (fork_server_command(), [])
            args, passfds = [*args[:at], f"{boot}; {args[at]}", *args[at + 1 :]], [*passfds, *fds]
        return original(path, args, passfds)

    patches.set(util, "spawnv_passfds", spawnv_passfds)


def patch_threads(threading: Any, patches: Patches) -> None:
    original = threading.excepthook

    def excepthook(args: Any) -> None:
        original(args)
        if settings.note_threads:
            from spawnsafe.hooks.thread_crash import add_note

            add_note(args)

    if settings.note_threads:
        patches.set(threading, "excepthook", weakly(excepthook))


def prefer_method(method: str) -> Any:
    """`set_start_method` would make the program's own call fail with "context has already been set"."""
    from multiprocessing import context, get_context

    default: Any = context._default_context
    before = default._default_context, default._actual_context
    default._default_context, default._actual_context = get_context(method), None

    def restore() -> None:
        default._default_context, default._actual_context = before

    return restore
