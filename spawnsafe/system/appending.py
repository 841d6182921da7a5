"""Opens files to which several processes append."""

from __future__ import annotations

import os
import sys


def opener(path: str, flags: int) -> int:
    """For `open`. Windows' C library seeks and then writes, so there the kernel is asked to append."""
    if sys.platform == "win32" and flags & os.O_APPEND:
        import _winapi
        import msvcrt

        append_only, share_all = 0x100084, 7  # FILE_APPEND_DATA, FILE_READ_ATTRIBUTES and SYNCHRONIZE
        disposition = 4 if flags & os.O_CREAT else _winapi.OPEN_EXISTING  # 4 is OPEN_ALWAYS
        handle = _winapi.CreateFile(path, append_only, share_all, 0, disposition, 0, 0)
        return msvcrt.open_osfhandle(handle, os.O_WRONLY | os.O_NOINHERIT)
    return os.open(path, flags, 0o666)
