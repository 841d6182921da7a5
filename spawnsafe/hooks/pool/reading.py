"""Reads a pool's results, as many at a time as have arrived.

A connection makes two system calls for each message, and at each the pool's threads trade the interpreter
lock. Saving those pays for the supervision of small tasks.
"""

from __future__ import annotations

import os
from io import BytesIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BLOCK = 1 << 16


class Reader:
    """For a connection that nobody else reads."""

    def __init__(self, connection: Any) -> None:
        self._connection, self._unread = connection, BytesIO()
        self._beyond = memoryview(bytearray(_BLOCK))  # takes what follows the bytes that are wanted

    def next_message(self) -> Any:
        if os.name == "nt":  # its pipes keep messages apart
            return self._connection.recv_bytes()
        size = int.from_bytes(self._take(4), "big", signed=True)
        return self._take(int.from_bytes(self._take(8), "big") if size == -1 else size)

    def _take(self, size: int) -> bytes | bytearray:
        if len(start := self._unread.read(size)) == size:
            return start
        taken = bytearray(size)
        taken[: len(start)], lacking = start, memoryview(taken)[len(start) :]
        while lacking:
            if not (count := os.readv(self._connection.fileno(), [lacking, self._beyond])):
                raise EOFError
            self._unread = BytesIO(self._beyond[: max(0, count - len(lacking))])
            lacking = lacking[count:]
        return taken
