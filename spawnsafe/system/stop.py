"""Fails the whole run when a process uses a placeholder, even if the program swallows the error.

That process leaves its report where every process of the run can read it, and signals those above it.
Their main threads raise it in their next wait, and the run exits with 1.
"""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
from contextlib import suppress

from spawnsafe.system import packages, said, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

_SIGNAL = getattr(signal, "SIGURG", None)  # a process that has no handler ignores it
_WAITS = ("poll", "select", "wait", "_wait_for_tstate_lock")
_OWN_WAITS = ("_recv", "acquire", "__enter__", "get", "put")  # elsewhere these names mean other things
_TIDYING = {"terminate", "__exit__", "shutdown", "_shutdown", "_exit_function", "start"}
_watcher = 0  # the pid of the process for which `watch` has run
_raised = ""


def announce(report: str) -> None:
    """Tells the processes above this one."""
    said.leave_stop(report)
    loaded = (sys.modules[name] for name in (packages.STANDARD, packages.COPY) if name in sys.modules)
    parents = [parent.pid for package in loaded if (parent := package.parent_process())]
    for pid in {settings.root_pid, *parents} - {0, os.getpid()} if parents and _SIGNAL else ():
        with suppress(OSError):
            os.kill(pid, _SIGNAL)  # type: ignore[arg-type]


def watch(error_class: Callable[[str], Exception]) -> None:
    """Called by a process that starts workers in fix mode."""
    global _watcher
    if _watcher != os.getpid():
        _watcher = os.getpid()
        fail_at_exit()
    is_main = threading.current_thread() is threading.main_thread()
    if _SIGNAL and is_main and signal.getsignal(_SIGNAL) == signal.SIG_DFL:
        signal.signal(_SIGNAL, lambda _, frame: _interrupt(frame, error_class))
        atexit.register(signal.signal, _SIGNAL, signal.SIG_DFL)


def _interrupt(frame: FrameType | None, error_class: Callable[[str], Exception]) -> None:
    """Raises if the main thread is waiting, and otherwise looks again soon."""
    global _raised
    if (report := said.stop()) == _raised:
        return
    if _is_waiting(frame):
        _raised = report
        _drop_manager_connection(frame)
        raise error_class(report)
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), _SIGNAL))
    timer.daemon = True
    timer.start()


def _drop_manager_connection(frame: FrameType | None) -> None:
    """If a proxy awaits a reply, its next call must not get that one. It connects again by itself."""
    while frame:
        if frame.f_code.co_name == "_callmethod" and frame.f_globals["__name__"].endswith(".managers"):
            vars(frame.f_locals["self"]._tls).pop("connection", None)
        frame = frame.f_back


def _is_waiting(frame: FrameType | None) -> bool:
    """Whether the program sleeps, or waits for a process or a thread, other than on its way out."""
    import linecache

    if frame and "sleep(" in linecache.getline(frame.f_code.co_filename, frame.f_lineno):
        return True
    modules, names = [], []
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (
        *sys.stdlib_module_names,
        "spawnsafe",
        "multiprocess",
    ):
        modules.append(frame.f_globals["__name__"].partition(".")[0])
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    is_tidying = not _TIDYING.isdisjoint(names)
    is_ours = not {"multiprocessing", "multiprocess", "concurrent"}.isdisjoint(modules)
    joins_thread = names[:1] == ["join"] and modules[0] == "threading"
    is_wait = bool(names) and (names[0] in _WAITS or joins_thread or (is_ours and names[0] in _OWN_WAITS))
    return is_wait and not is_tidying


class _LastWord:
    """`atexit` lets go of it once every handler has run, and so once the workers have been joined."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        if self._pid == os.getpid() == (settings.root_pid or self._pid) and said.stop():
            print("spawnsafe: the run fails, as it used something that was left behind", file=sys.stderr)
            if os.name == "nt":
                _flush_every_file()
                os._exit(1)
            import ctypes

            libc = ctypes.CDLL(None)  # so that Python still closes the program's files
            libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)


def _flush_every_file() -> None:
    import gc
    import io

    for each in gc.get_objects():
        if issubclass(type(each), io.IOBase):
            with suppress(Exception):
                each.flush()


def fail_at_exit() -> None:
    global _is_armed
    if not _is_armed:
        _is_armed = True
        atexit.register(_LastWord())


_is_armed = False
