"""Puts a worker's payload in files instead of its pipe, so that `start()` need not wait for it to be read."""

from __future__ import annotations

import pickle
import sys
from io import BytesIO
from multiprocessing.reduction import ForkingPickler

from spawnsafe.fast.payload import bulk
from spawnsafe.fast.payload.bulk_references import References
from spawnsafe.fast.payload.payload_reader import FileReader, PayloadReader
from spawnsafe.fast.payload.pickling_hooks import runs_hooks
from spawnsafe.fast.payload.preview import near
from spawnsafe.kinds.store import Copy, segments_to_offer, store
from spawnsafe.send import leases
from spawnsafe.system.anonymous import AnonymousFile
from spawnsafe.system.handover import spawning_popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess
    from typing import Any

_SMALLEST_SHARED = 1 << 16
spares_to_wake: dict[int, Any] = {}  # by the id of the Process whose worker is to do that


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
        uses = bulk.uses_for(process, spawning_popen().method)  # type: ignore[union-attr]
        self._references = References(uses, self.pickler.dispatch_table)
        if uses:
            pickler: Any = self.pickler
            pickler.plain_containers = {key for use in uses for key in use.bulk.roots}
            pickler.persistent_id = self._references.persistent_id
            pickler.has_sent_apart = self._references.has_sent
            pickler.array_apart_around = self._references.array_around

    def _finish_bulks(self) -> list[tuple[AnonymousFile, list[int]] | None]:
        """The file of each bulk that the worker needs, and the places in it that the payload names."""
        parts = self._references.parts
        are_whole = [part.finish() for part in parts]
        if not all(are_whole) or self._references.has_run_hooks:
            bulk.forget_check(self._process)
        popen: Any = spawning_popen()
        for part in parts:
            if part.named and hasattr(popen, "template"):
                popen.template.keep_loaded(part.use.bulk)
        return [(part.use.bulk.file, list(part.named)) if part.named else None for part in parts]

    def _store(self) -> list[Copy]:
        """Workers that start together share one comparison, unless a hook may write in between."""
        classes = set(map(type, near(self._process)))
        if not any(runs_hooks(cls, self.pickler.dispatch_table) for cls in classes):
            return leases.store_for(self._process, self._buffers)
        copies = store(self._buffers, segments_to_offer(), {})
        leases.hold("buffers", copies, leases.holder_of(self._process))
        return copies

    def finish(self) -> PayloadReader:
        """Writes the files, and returns their reader.

        That keeps the files open until the worker has been given them.
        """
        reader: PayloadReader
        try:
            (file := AnonymousFile()).append(self.stream.getbuffer())
            copies = self._store() if self._buffers else []
            reader = FileReader(file, [(copy.segment.file, copy.offset, copy.length) for copy in copies])
        except OSError:  # the disk is full, or files are limited in size
            reader = PayloadReader(self.stream.getvalue(), list(map(bytearray, self._buffers)))
        self._buffers.clear()
        reader.bulks = self._finish_bulks()
        reader.spare = spares_to_wake.pop(id(self._process), None)
        return reader
