"""Loads, in a worker, a payload that waits in files."""

from __future__ import annotations

import pickle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.system.anonymous import AnonymousFile


def _private_memory(file: AnonymousFile) -> memoryview:
    """The file's bytes, copy-on-write.

    They sit behind a ctypes array: an array that views a writable map counts as shared, and this is not.
    """
    import ctypes

    mapped = file.map(private=True)
    return memoryview((ctypes.c_ubyte * len(mapped)).from_buffer(mapped)).cast("B")


class PayloadReader:
    def __init__(self, stream: AnonymousFile, layout: list[tuple[AnonymousFile, int, int]]) -> None:
        self._file, self._layout = stream, layout

    def unpickler(self) -> pickle.Unpickler:
        """Maps the files, and closes them."""
        self._stream = self._file.map(private=True)
        maps = {file: _private_memory(file) for file in {file for file, _, _ in self._layout}}
        buffers = [maps[file][offset : offset + length] for file, offset, length in self._layout]
        for file in (self._file, *maps):
            file.close()
        return pickle.Unpickler(self._stream, buffers=buffers)

    def replay(self) -> Any:
        self._stream.seek(0)
        return self._stream
