"""What a template or a spare worker inherited at its start, and whether a worker would still inherit that."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from multiprocessing import spawn

from spawnsafe.fast.preload import environment

_STATUS_FIELDS = ("Umask", "Uid", "Gid", "Groups", "Cpus_allowed:", "SigIgn", "SigBlk")


def _process_settings() -> tuple:
    if sys.platform == "win32":
        import ctypes

        kernel, own, cpus = ctypes.WinDLL("kernel32"), ctypes.c_void_p(-1), ctypes.c_size_t()
        kernel.GetProcessAffinityMask(own, ctypes.byref(cpus), ctypes.byref(ctypes.c_size_t()))
        return cpus.value, kernel.GetPriorityClass(own)
    scheduling = os.getpriority(os.PRIO_PROCESS, 0), os.getpgrp()
    if sys.platform == "linux":
        with open("/proc/thread-self/status") as status, open("/proc/self/limits") as limits:
            return [line for line in status if line.startswith(_STATUS_FIELDS)], limits.read(), scheduling
    import resource
    import signal

    os.umask(mask := os.umask(0o077))  # the only way to read it
    ignored = [number for number in signal.valid_signals() if signal.getsignal(number) is signal.SIG_IGN]
    kinds = [value for name, value in vars(resource).items() if name.startswith("RLIMIT_")]
    user = os.getuid(), os.geteuid(), os.getgid(), os.getegid(), os.getgroups(), mask
    return (
        user,
        ignored,
        signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        [*map(resource.getrlimit, kinds)],
        scheduling,
    )


def _surroundings() -> list[object]:
    found: list[object] = [list(sys.path), list(sys.argv)]
    for file in (os.curdir, 0, 1, 2):
        found.append(None)
        with suppress(OSError):
            found[-1] = (status := os.stat(file)).st_dev, status.st_ino, status.st_mode
    return found


class Origin:
    def __init__(self) -> None:
        self._environment = environment.current()
        self._settings = _process_settings(), spawn.get_executable()
        self._surroundings = _surroundings()

    def what_changed(self, reads: environment.Reads) -> str | None:
        """Something that the imports have depended on, or that a worker could not be given afterwards."""
        if name := reads.first_changed(self._environment):
            return f"{name} has changed since the template's packages read it"
        if (_process_settings(), spawn.get_executable()) != self._settings:
            return "this process's user, limits, signals or CPUs have changed since the template started"
        return None

    def has_moved(self) -> bool:
        """Whether the path, the arguments, the working directory or the standard streams have changed."""
        return _surroundings() != self._surroundings
