"""Sends what is written to an open file to a scratch file for a while."""

from __future__ import annotations

import gc
import io
import os

from spawnsafe.system.anonymous import AnonymousFile
from spawnsafe.system.handover import open_descriptors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class Diversions:
    def __init__(self) -> None:
        self._real: dict[AnonymousFile, tuple[int, bool]] = {}  # for each scratch file, and if it is a copy
        self._diverted: set[int] = set()  # Windows has no list of descriptors to find them in

    def begin(self, fd: int, path: Any, *, is_copied: bool) -> bool:
        """False unless the descriptor is open as that file. With `is_copied`, reads get its contents."""
        if not _is_open_as(fd, os.stat(path)):
            return False
        for closed in [each for each in self._real if not self._numbers_of(each)]:
            self._end(closed)
        real, scratch = os.dup(fd), AnonymousFile()
        if is_copied:
            with open(path, "rb") as source, open(scratch.fd, "wb", closefd=False) as copy:
                copy.write(source.read())
                copy.seek(0)
        os.dup2(scratch.fd, fd, inheritable=False)
        self._real[scratch] = real, is_copied
        self._diverted.add(fd)
        return True

    def end(self, fd: int) -> None:
        for scratch in [each for each in self._real if fd != each.fd and _is_open_as(fd, os.fstat(each.fd))]:
            self._end(scratch)

    def end_all(self) -> None:
        for scratch in list(self._real):
            self._end(scratch)

    def _end(self, scratch: AnonymousFile) -> None:
        real, is_copied = self._real.pop(scratch)
        if numbers := self._numbers_of(scratch):
            for each in gc.get_objects():
                if type(each) in _BUFFERED and _number(each) in numbers:
                    each.flush()
            if is_copied:
                os.lseek(real, os.lseek(scratch.fd, 0, os.SEEK_CUR), os.SEEK_SET)
            for fd in numbers:
                os.dup2(real, fd, inheritable=os.get_inheritable(fd))
        os.close(real)

    def _numbers_of(self, scratch: AnonymousFile) -> list[int]:
        """The diverted descriptor, and the duplicates that have been made of it."""
        status, candidates = os.fstat(scratch.fd), {1, 2, *self._diverted, *open_descriptors()}
        return [fd for fd in candidates - {scratch.fd} if _is_open_as(fd, status)]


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
