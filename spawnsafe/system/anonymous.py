"""Files with no name: no other user can open them, and nothing is left when their holders die."""

from __future__ import annotations

import os
from _thread import allocate_lock

from spawnsafe.system.handover import Descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    import mmap
    from typing import Any


def _create() -> int:
    if hasattr(os, "memfd_create"):  # not counted against /dev/shm
        fd = os.memfd_create("spawnsafe")
        os.fchmod(fd, 0o600)
        return fd
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class AnonymousFile:
    """A file with no name.

    One process appends to it; the workers that were given it at their start map it.
    """

    fd = -1

    def __init__(self, size: int = 0, fd: int | None = None) -> None:
        self.fd = _create() if fd is None else fd
        self._identity = os.fstat(self.fd)
        self._appending = allocate_lock()
        if size:
            os.ftruncate(self.fd, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return AnonymousFile, (0, Descriptor(self.fd))

    def is_open(self, fstat: Any = os.fstat, samestat: Any = os.path.samestat) -> bool:
        """Whether the descriptor is still ours. The program may have closed it, and reused its number."""
        try:
            return bool(samestat(fstat(self.fd), self._identity))
        except OSError:
            return False

    def append(self, data: bytes | memoryview) -> int:
        """Returns where the data starts, which is aligned for any array."""
        with self._appending, open(self.fd, "r+b", closefd=False) as file:
            start = -(-os.fstat(self.fd).st_size // 64) * 64
            file.seek(start)
            file.write(data)
        return start

    def map(self, *, private: bool = False) -> mmap.mmap:
        import mmap

        return mmap.mmap(self.fd, 0, access=mmap.ACCESS_COPY if private else mmap.ACCESS_WRITE)

    def close(self, close: Any = os.close) -> None:  # the defaults outlive the module at shutdown
        if self.fd >= 0 and self.is_open():
            close(self.fd)
        self.fd = -1

    __del__ = close


class InlineFile:
    """Stands in where no file can be made. A worker gets what it holds when the worker starts."""

    def __init__(self, size: int) -> None:
        self._data = bytearray(size)

    def append(self, data: bytes | memoryview) -> int:
        self._data += data
        return len(self._data) - len(data)

    def map(self, *, private: bool = False) -> memoryview:
        return memoryview(self._data)
