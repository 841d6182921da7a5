"""Loads, in a worker, a payload that waits in files."""

from __future__ import annotations

import pickle
from contextlib import suppress
from io import BytesIO
from types import SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.system.anonymous import AnonymousFile

BEGIN = b"begin"


def _private_memory(file: AnonymousFile) -> memoryview:
    """The file's bytes, copy-on-write.

    They sit behind a ctypes array: an array that views a writable map counts as shared, and this is not.
    """
    import ctypes

    mapped = file.map(private=True)
    return memoryview((ctypes.c_ubyte * len(mapped)).from_buffer(mapped)).cast("B")


class _Unpickler(pickle.Unpickler):
    """Resolves the persistent ids that name objects in the payload's bulks."""

    def __init__(self, stream: Any, buffers: list[Any], bulks: list[Any]) -> None:
        super().__init__(stream, buffers=buffers)
        self._bulks = bulks
        self.plain_containers: set[int] = set()

    def persistent_load(self, reference: Any) -> object:
        found = _resolve(self._bulks, reference, self.find_class)
        self.plain_containers.add(id(found))
        return found


def _resolve(bulks: list[Any], reference: tuple, find_class: Any) -> object:
    number, place, *_ = reference
    if type(bulks[number]) is tuple:
        from spawnsafe.fast.payload.bulk_reader import objects_at

        file, places = bulks[number]
        bulks[number] = objects_at(places, file.fd, find_class)
        file.close()
    return bulks[number][place]


class PayloadReader:
    """For a pickle and its buffers that come through the pipe after all, as no file could take them."""

    spare: Any = None  # the connection to a spare worker, which waits until this one is past its imports
    bulks: list[Any]

    def __init__(self, stream: Any, buffers: list[Any]) -> None:
        self._stream, self._buffers = stream, buffers

    def _open(self) -> None:
        self._stream = BytesIO(self._stream)

    def unpickler(self) -> pickle.Unpickler:
        if self.spare:
            with suppress(OSError), self.spare:
                self.spare.send_bytes(BEGIN)
        self._open()
        return _Unpickler(self._stream, self._buffers, self.bulks)

    def replay(self) -> Any:
        """The stream again, with as much of the bulks as a report needs: the names in it."""
        from spawnsafe.program.namespaces import find

        def persistent_load(reference: tuple) -> object:
            with suppress(Exception):
                if type(found := _resolve(self.bulks, reference, find)) is str:
                    return found
            return []

        (stream := self._stream).seek(0)
        return SimpleNamespace(read=stream.read, readline=stream.readline, persistent_load=persistent_load)


class FileReader(PayloadReader):
    """For a pickle in a file, and buffers that each have a file, an offset and a length."""

    def _open(self) -> None:
        """Maps the files, and closes them."""
        maps = {file: _private_memory(file) for file in {file for file, _, _ in self._buffers}}
        self._buffers = [maps[file][offset : offset + length] for file, offset, length in self._buffers]
        files, self._stream = (self._stream, *maps), self._stream.map(private=True)
        for file in files:
            file.close()
