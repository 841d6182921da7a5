"""The parent's side: the values of the program's modules at one moment, for the workers that start then."""

from __future__ import annotations

import pickle
import threading
from collections import defaultdict
from contextlib import suppress
from io import BytesIO
from multiprocessing.reduction import ForkingPickler
from types import FunctionType

from spawnsafe.program.modules import program_stack
from spawnsafe.program.reach import Reach
from spawnsafe.state import table
from spawnsafe.state.forms import builtin
from spawnsafe.state.outside import failures
from spawnsafe.state.parent import snapshots
from spawnsafe.state.parent.selection import TASKS, Selection, Start, is_named
from spawnsafe.state.parent.walker import Walker
from spawnsafe.state.table import FORMS
from spawnsafe.system import collector
from spawnsafe.system.anonymous import AnonymousFile, InlineFile
from spawnsafe.system.handover import open_descriptors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.state.table import Slot

_MOST_COPIED_AHEAD = 1 << 26  # bytes of one buffer that a later task might want


class Snapshot:
    def __init__(self, *, fix: bool) -> None:
        try:
            self.file: Any = AnonymousFile(8)
        except OSError:
            self.file = InlineFile(8)
        self.is_taken = False
        self._fix = fix
        self._withheld: dict[Slot, tuple[object, int, Any]] = {}  # with owner, stub and real reference
        self._met: set[object] = set()
        self._serving = threading.Lock()

    @collector.paused()
    def take(self, start: Start) -> dict[int, object]:
        """Returns what must go with each payload, by id: the handles, and what the payload holds too."""
        self.is_taken = True
        shared: dict[int, object] = {}
        record: dict[str, Any] = {"rows": {}}  # a worker that waits for it is never left waiting
        try:
            builtin.mapped_ranges.cache_clear()
            walk = Selection(start, fix=self._fix)
            self._rows, self._blocks, self._notes = walk.walker.rows, walk.walker.blocks, walk.notes
            self._written: set[int] = set()
            self._checksums: dict[int, int] = {}
            self._withheld, self._ends = walk.withheld, walk.ends
            nodes = self._reachable([*zip(walk.modules.values())]) if walk.withheld else list(self._rows)
            record = self._record(nodes) | {"modules": walk.modules}
            record["libraries"], record["library_sizes"] = walk.libraries, failures.sizes_of_libraries()
            record["shared_with_library"] = walk.walker.shared_with_library
            record["in_settings"] = walk.in_settings
            record["places"], record["options"] = walk.immovables()
            record["callers"] = {frame.f_code: frame.f_lasti for frame in program_stack()}
            if self._fix:
                # A worker with another seed reads all its code, so it is told only if that can matter.
                if walk.may_hash:
                    record["hash_of"] = {"spawnsafe": hash("spawnsafe")}
                record["deleted"] = snapshots.deleted.union(walk.deleted)
                record["descriptors"] = open_descriptors()
                shared = self._find_shared(walk.walker, nodes, start)
                record["with_payload"] = set(shared)
                for name in walk.modules.keys() - walk.libraries:
                    node = walk.modules[name]
                    snapshots.note_sent(name, self._rows[node][3])
            self._freeze_the_rest()
        finally:
            table.publish(self.file, record)
        return shared

    def _find_shared(self, walker: Walker, nodes: list[int], start: Start) -> dict[int, object]:
        objects = [walker.objects[node] for node in nodes if node in walker.objects]
        by_form = defaultdict(list)
        for obj in objects:
            by_form[self._rows[id(obj)][0]].append(obj)
        sent = [obj for obj in start.in_payload(objects) if not issubclass(type(obj), type)]
        sent += by_form[table.HANDLE]
        sent += start.overlapping([obj for obj in by_form[table.BUFFER] if type(obj) is not bytearray])
        shared = {id(obj): obj for obj in sent}
        if tensors := [each for each in by_form[table.DEVICE] if id(each) not in shared]:
            from spawnsafe.state.parent.device_copies import offers
            from spawnsafe.state.parent.devices import likely_tasks, used_by

            used = used_by(start.code + (likely_tasks() if start.later == TASKS else []), start.plain)
            shared |= offers([tensor for tensor in tensors if id(tensor) in used])
        return shared

    def _reachable(self, references: list[Any]) -> list[int]:
        return table.reachable(self._rows, self._notes, references, self._written)

    def _record(self, nodes: list[int]) -> dict[str, Any]:
        contents: dict[int, Any] = {}
        for node in self._blocks.keys() & nodes:
            form, block = FORMS[self._rows[node][0]], self._blocks.pop(node)
            if self._fix:
                data = block if type(block) is bytes else form.content(block)
                contents[node] = self.file.append(data), len(data)
            else:
                contents[node] = form.checksum(block)
        self._written.update(nodes)
        notes = {node: self._notes[node] for node in self._notes.keys() & nodes}
        return {"rows": {node: self._rows[node] for node in nodes}, "contents": contents, "notes": notes}

    def _freeze_the_rest(self) -> None:
        """What later code may want must be as it is now. Of a huge buffer, only a checksum is kept."""
        self._rows = {node: row for node, row in self._rows.items() if node not in self._written}
        for node, block in self._blocks.items():
            data = FORMS[self._rows[node][0]].content(block)
            if type(data) is bytes or len(data) <= _MOST_COPIED_AHEAD:
                self._blocks[node] = bytes(data)
            else:
                self._checksums[node] = _checksum(data)
        if self._withheld:
            snapshots.withholding.add(self)

    def serve(self, code: list[Any]) -> None:
        """Adds the large values that this code names, before it is sent."""
        known = {
            each.__code__ if type(each) is FunctionType and "<" in each.__qualname__ else id(each)
            for each in code
        }
        with self._serving:
            if known <= self._met:
                return
            self._met |= known
            reach = Reach(every_method=True).add(code)
            for slot, (owner, stub, reference) in list(self._withheld.items()):
                if is_named(reach, owner, slot[1], code):
                    del self._withheld[slot]
                    nodes = self._reachable([reference])
                    if all(map(self._is_unchanged, self._checksums.keys() & nodes)):
                        self._offer_ends(nodes)
                        record = self._record(nodes)
                        record["served"] = {slot: reference}
                    else:
                        record = {"notes": {stub: "the parent has changed it since the worker started"}}
                    table.publish(self.file, record)

    def _offer_ends(self, nodes: list[int]) -> None:
        """As in a message, so that the one worker which has this snapshot can fetch each."""
        for node in nodes:
            if (end := self._ends.get(node)) is not None:
                with suppress(Exception):  # it has been closed since, and the worker gets a placeholder
                    pickle.Pickler.dump(ForkingPickler(pickled := BytesIO()), end)
                    self._notes[node] = pickled.getvalue()

    def close_if_complete(self) -> None:
        """Spares a descriptor for each worker, once no other will be given the file."""
        if self not in snapshots.withholding and type(self.file) is AnonymousFile:
            self.file.close()

    def _is_unchanged(self, node: int) -> bool:
        return _checksum(FORMS[self._rows[node][0]].content(self._blocks[node])) == self._checksums[node]


def _checksum(data: Any) -> int:
    import zlib

    return zlib.crc32(data)
