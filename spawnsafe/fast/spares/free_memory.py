"""Whether there is memory to spare."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

_RESERVE = 0.25  # of all memory
_CONTROL_GROUPS = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.current"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.usage_in_bytes"),
)


def _number_in(path: str) -> int:
    with open(path) as file:
        return int(file.read())


def _amounts() -> list[tuple[int, int]]:
    """The bytes available and their total: for the machine, and for a container that limits them."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its own size
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return [(status[2], status[1])]
    if sys.platform != "linux":
        total, percent = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), ctypes.c_int()
        size = ctypes.c_size_t(ctypes.sizeof(percent))
        name = b"kern.memorystatus_level"
        ctypes.CDLL(None).sysctlbyname(
            name, ctypes.byref(percent), ctypes.byref(size), None, ctypes.c_size_t()
        )
        return [(total * percent.value // 100, total)]
    with open("/proc/meminfo") as file:
        fields = {line.split()[0]: int(line.split()[1]) << 10 for line in file}
    amounts = [(fields["MemAvailable:"], fields["MemTotal:"])]
    for limit, used in _CONTROL_GROUPS:
        with suppress(OSError, ValueError):
            amounts.append(((total := _number_in(limit)) - _number_in(used), total))
    return amounts


def is_short(needed: int = 0) -> bool:
    """Whether too little would be left after this many bytes more. Also true if there is no telling."""
    try:
        return any(available - needed < _RESERVE * total for available, total in _amounts())
    except (OSError, ValueError, KeyError, AttributeError):
        return True
