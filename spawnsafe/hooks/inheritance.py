"""Adds to a starting worker's payload the state that a forked worker would have had."""

from __future__ import annotations

import pickle
import sys
import weakref
from functools import partial
from io import BytesIO
from itertools import chain, compress
from multiprocessing import context
from operator import ne

from spawnsafe.hooks import child, routes
from spawnsafe.hooks.transfer import Transfer
from spawnsafe.kinds import table
from spawnsafe.kinds.kind import Call
from spawnsafe.program.ownership import class_module
from spawnsafe.repair.onepass import Repair
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.state.snapshot import Snapshot

_snapshots: weakref.WeakKeyDictionary[Any, Snapshot] = weakref.WeakKeyDictionary()


def is_asked_by_name(process: Any, method: str) -> bool:
    """Whether the program chose this start method for this worker, and did not just leave it the default."""
    if isinstance(process, context.Process) or routes.is_loader_worker(process):
        return False
    return method in settings.methods_named or method != context._default_context.get_start_method(True)  # type: ignore[attr-defined]


def snapshot_for(popen: Any, process: Any) -> Snapshot:
    """The workers of a pool, or of one epoch, share one. It lives as long as they may be sent code."""
    from spawnsafe.state.snapshot import Snapshot

    owner = routes.group_of(process) or popen
    return _snapshots.get(owner) or _snapshots.setdefault(owner, Snapshot(fix=settings.fix))


def taking(snapshot: Snapshot, transfer: Transfer) -> Callable[[], None]:
    """The call that takes the snapshot. It still works once `start()` has dropped the Process's arguments."""
    from spawnsafe.state.snapshot import MESSAGES, NO_CODE, TASKS

    assert transfer.repair
    process, later = transfer.payload, NO_CODE
    if routes.group_of(process) is None:
        modules = set(map(class_module, map(type, transfer.seen)))
        later = MESSAGES if modules & {"multiprocessing.connection", "multiprocessing.managers"} else NO_CODE
    elif not routes.is_loader_worker(process):
        later = TASKS
    code = [*transfer.repair.code, *(root for _, root in transfer.route.roots)]
    return partial(snapshot.take, code, later, partial(_pickled, transfer.pickler))


def _pickled(pickler: Any, objects: list[Any]) -> list[Any]:
    """Those that are in the pickler's memo. Reading the memo itself costs as much as the pickling did."""
    twin = pickle.Pickler(BytesIO())
    twin.memo = pickler.memo
    # In one call, so that no other thread runs between the two counts.
    clear = map(pickle.Pickler.clear_memo, [twin])
    counts = list(chain(map(sys.getrefcount, objects), clear, map(sys.getrefcount, objects)))
    return list(compress(objects, map(ne, counts, counts[len(objects) + 1 :])))


def _append_copies(transfer: Transfer, buffer: BytesIO, call: Call, roots: list) -> None:
    trip = transfer.new_trip()
    trip.inheriting = True
    repair = Repair(trip, fix=bool(roots), watch=False)
    transfer.append(buffer, [call], repair)
    if roots:
        transfer.append(buffer, transfer.afterwards(repair, roots))


def add_to_start(transfer: Transfer, buffer: BytesIO, snapshot: Snapshot | None) -> None:
    assert transfer.repair
    if reducers := table.registered:
        _append_copies(transfer, buffer, Call(table.adopt, reducers), [("reducers", reducers)])
    if snapshot is None:
        return
    if settings.fix:
        if not snapshot.is_taken:
            taking(snapshot, transfer)()
        if shared := snapshot.with_payload:
            _append_copies(transfer, buffer, Call(child.note_arrived, shared), [("a global", shared)])
    if "logging" in sys.modules and settings.inherit:
        from spawnsafe.state import logs

        if logging := logs.describe(with_handlers=settings.fix):
            handlers = [("logging", logging[-1])] if settings.fix else []
            _append_copies(transfer, buffer, Call(logs.inherit, *logging), handlers)
