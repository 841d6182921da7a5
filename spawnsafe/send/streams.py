"""The files from which unpicklers read."""

from __future__ import annotations

import pickle
from io import BytesIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Recording:
    """Keeps what an unpickler reads from a pipe, less the large blocks, in case it has to be explained."""

    def __init__(self, pipe: Any, start: bytes = b"") -> None:
        self._pipe, self._start = pipe, BytesIO(start)
        self._pieces: list[bytes | int] = []

    def read(self, size: int) -> bytes:
        data = self._start.read(size)
        self._pieces.append(data := data + self._pipe.read(size - len(data)) if len(data) < size else data)
        return data

    def readline(self) -> bytes:
        self._pieces.append(data := self._start.readline() or self._pipe.readline())
        return data

    def readinto(self, target: Any) -> int:
        count = self._start.readinto(target)
        self._pieces.append(count := count + self._pipe.readinto(memoryview(target)[count:]))
        return count

    def unpickler(self) -> pickle.Unpickler:
        return pickle.Unpickler(self)

    def replay(self) -> Recording:
        """What has been read, with zeros for the large blocks, followed by the rest of the pipe."""
        return Recording(self._pipe, b"".join(map(bytes, self._pieces)))


class View:
    """Lets an unpickler read a large message without a second copy of it."""

    def __init__(self, data: Any) -> None:
        self._data, self._at = memoryview(data), 0

    def _take(self, size: int) -> memoryview:
        taken = self._data[self._at : self._at + size]
        self._at += len(taken)
        return taken

    def read(self, size: int) -> bytes:
        return bytes(self._take(size))

    def readinto(self, target: Any) -> int:
        taken = self._take(len(target))
        target[: len(taken)] = taken
        return len(taken)

    def readline(self) -> bytes:
        line = b""
        while not line.endswith(b"\n") and (byte := self.read(1)):
            line += byte
        return line
