"""Sends what is written to an open file to a scratch file for a while."""

from __future__ import annotations

import gc
import io
import os

from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Diversions:
    def __init__(self) -> None:
        self._by_number: dict[int, tuple[int, AnonymousFile, bool]] = {}  # first, the real file's duplicate

    def begin(self, fd: int, path: Any, *, is_copied: bool) -> bool:
        """False unless the descriptor is open as that file. With `is_copied`, reads get its contents."""
        if not _is_open_as(fd, os.stat(path)):
            return False
        self.end(fd)  # of a file that had this number, and is closed
        real, scratch = os.dup(fd), AnonymousFile()
        if is_copied:
            with open(path, "rb") as source, open(scratch.fd, "wb", closefd=False) as copy:
                copy.write(source.read())
                copy.seek(0)
        os.dup2(scratch.fd, fd, inheritable=False)
        self._by_number[fd] = real, scratch, is_copied
        return True

    def end(self, fd: int) -> None:
        if fd not in self._by_number:
            return
        real, scratch, is_copied = self._by_number.pop(fd)
        if _is_open_as(fd, os.fstat(scratch.fd)):
            for each in gc.get_objects():
                if (
                    type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
                    and _number(each) == fd
                ):
                    each.flush()
            if is_copied:
                os.lseek(real, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(real, fd, inheritable=False)
        os.close(real)

    def end_all(self) -> None:
        for fd in list(self._by_number):
            self.end(fd)


def _is_open_as(fd: int, file: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), file)
    except OSError:
        return False


def _number(file: Any) -> int | None:
    try:
        return int(file.fileno())
    except (OSError, ValueError):
        return None
