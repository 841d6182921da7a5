"""Puts a worker's payload in files instead of its pipe, so that `start()` need not wait for it to be read."""

from __future__ import annotations

import pickle
import sys
from io import BytesIO
from multiprocessing.reduction import ForkingPickler

from spawnsafe.fast.payload_reader import PayloadReader
from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess
    from typing import Any

_SMALLEST_SHARED = 1 << 16


def _reduce_array(array: Any) -> Any:
    """Pickles a large array out of band, and any other as plain spawn does.

    Protocol 5 would change more than where the bytes are: it keeps an array read-only or byte-swapped,
    and keeps the order of permuted axes.
    """
    if array.nbytes < _SMALLEST_SHARED or not array.dtype.isnative or not array.flags.forc:
        return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if not array.flags.writeable and pickle.DEFAULT_PROTOCOL < 5:
        try:
            (alias := array.view()).flags.writeable = True
        except ValueError:
            return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        array = alias
    return array.__reduce_ex__(5)


class PayloadWriter:
    protocol = 5

    def __init__(self, process: BaseProcess) -> None:
        self._process, self.stream = process, BytesIO()
        buffers = self._buffers = []  # type: list[memoryview]

        def keep_in_stream(buffer: pickle.PickleBuffer) -> bool:
            if small := len(data := buffer.raw()) < _SMALLEST_SHARED:
                return small
            buffers.append(data)
            return False

        self.pickler: Any = ForkingPickler(self.stream, self.protocol, True, keep_in_stream)
        if "numpy" in sys.modules:
            self.pickler.dispatch_table.setdefault(sys.modules["numpy"].ndarray, _reduce_array)

    def finish(self) -> PayloadReader:
        """Writes the files, and returns their reader.

        That keeps the files open until the worker has been given them.
        """
        file = AnonymousFile()
        file.append(self.stream.getbuffer())
        if not self._buffers:
            return PayloadReader(file, [])
        from spawnsafe.send.leases import store_for

        copies = store_for(self._process, self._buffers)
        self._buffers.clear()
        return PayloadReader(file, [(copy.segment.file, copy.offset, copy.length) for copy in copies])
