"""Lets several processes append to one file. Windows' C library seeks and then writes, which loses lines."""

from __future__ import annotations

import functools
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LONGEST_WAIT = 10_000  # milliseconds, for a process that was suspended in the middle of a write


def take_turns(file: io.FileIO) -> io.FileIO:
    """Makes each write to this file, or to a buffer around it, wait for those of other processes."""
    if os.name != "nt" or "write" in vars(file):
        return file
    import weakref

    status = os.fstat(fd := file.fileno())
    mutex, reference = _mutex(status.st_dev, status.st_ino), weakref.ref(file)

    def write(data: Any) -> int | None:
        _kernel().WaitForSingleObject(mutex, _LONGEST_WAIT)
        try:
            # The collector clears the reference before it has a buffer flush for the last time.
            return os.write(fd, data) if (alive := reference()) is None else io.FileIO.write(alive, data)
        finally:
            _kernel().ReleaseMutex(mutex)

    vars(file)["write"] = write
    return file


@functools.cache
def _kernel() -> Any:
    import ctypes

    kernel = sys.modules["ctypes"].WinDLL("kernel32")
    kernel.CreateMutexW.restype = ctypes.c_void_p
    return kernel


@functools.cache
def _mutex(device: int, inode: int) -> Any:
    """The one that is named after this file. Windows releases it if its owner dies."""
    handle = _kernel().CreateMutexW(None, False, f"spawnsafe-{device}-{inode}")
    return sys.modules["ctypes"].c_void_p(handle)
