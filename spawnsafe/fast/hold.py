"""Loads, in a worker, a payload that waits in files."""

from __future__ import annotations

import pickle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.system.anonymous import AnonymousFile


class Hold:
    def __init__(self, stream: AnonymousFile, layout: list[tuple[AnonymousFile, int, int]]) -> None:
        self._stream = stream.map(private=True)
        maps = {file: memoryview(file.map(private=True)) for file in {file for file, _, _ in layout}}
        self._buffers = [maps[file][offset : offset + length] for file, offset, length in layout]
        for file in (stream, *maps):
            file.close()

    def unpickler(self) -> pickle.Unpickler:
        return pickle.Unpickler(self._stream, buffers=self._buffers)

    def replay(self) -> Any:
        self._stream.seek(0)
        return self._stream
