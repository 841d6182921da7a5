"""Adds to a starting worker's payload the state that a forked worker would have had."""

from __future__ import annotations

import pickle
import sys
import weakref
from functools import partial
from io import BytesIO

from spawnsafe.kinds import table
from spawnsafe.kinds.kind import Call
from spawnsafe.program.ownership import class_module, frames
from spawnsafe.repair.onepass import Repair
from spawnsafe.report.internal import report_internal_error
from spawnsafe.send import roots
from spawnsafe.send.sender import PayloadSender, pickled
from spawnsafe.state.importing import imports
from spawnsafe.system import packages, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.state.parent.snapshot import Snapshot

_snapshots: weakref.WeakKeyDictionary[Any, Snapshot] = weakref.WeakKeyDictionary()
_SHARED = "_spawnsafe_shared"


class _Shared(dict):
    """The globals that go with each payload of a group.

    They lie on the group's queue or event: they may lead back to it, so `_snapshots` would keep it for ever.
    """

    def __reduce__(self) -> tuple:
        return dict, ()


def is_asked_by_name(process: Any, method: str) -> bool:
    """Whether the program chose this start method for this worker, and did not just leave it the default."""
    package = packages.of_process(process)
    if isinstance(process, package.Process) or roots.is_loader_worker(process):
        return False
    # The default context hands out the very object that `get_context` does, so only the caller can tell.
    marks = vars(roots.group_of(process) or process)
    callers = (each for each in frames(sys._getframe()) if each.f_globals is vars(package.context))
    if any(isinstance(each.f_locals.get("self"), package.context.DefaultContext) for each in callers):
        marks[roots.BY_DEFAULT] = True
    if roots.BY_DEFAULT in marks:
        return False
    return method in settings.methods_named or method != package.get_start_method(allow_none=True)


def snapshot_for(popen: Any, process: Any) -> Snapshot:
    """The workers of a pool, or of one epoch, share one. It lives as long as they may be sent code."""
    from spawnsafe.state.parent.snapshot import Snapshot

    owner = roots.group_of(process) or popen
    return _snapshots.get(owner) or _snapshots.setdefault(owner, Snapshot(fix=settings.fix))


def _taking(snapshot: Snapshot, sender: PayloadSender) -> Callable[[], dict[int, object]]:
    """The call that takes the snapshot. It still works once `start()` has dropped the Process's arguments."""
    from spawnsafe.state.parent.selection import MESSAGES, NO_CODE, TASKS, Start

    assert sender.repair
    process, later = sender.payload, NO_CODE
    code = [*sender.repair.code, *(root for _, root in sender.roots.named)]
    if roots.group_of(process) is None:
        modules = {packages.standard_name(class_module(type(each))) for each in (*sender.seen, *code)}
        later = MESSAGES if modules & {"multiprocessing.connection", "multiprocessing.managers"} else NO_CODE
    elif not roots.is_loader_worker(process):
        later = TASKS
    plain = getattr(sender.pickler, "plain_containers", ())
    in_payload, overlapping = partial(pickled, sender.pickler), partial(_overlapping, sender)
    return partial(snapshot.take, Start(code, later, in_payload, overlapping, plain))


def _overlapping(sender: PayloadSender, buffers: list) -> list:
    if not (buffers and sender.replaces_fork):
        return []
    from spawnsafe.kinds.memory import overlapping

    return overlapping(buffers, sender)


def _append_copies(sender: PayloadSender, buffer: BytesIO, call: Call, named: list) -> None:
    context = sender.new_context()
    context.inheriting = True
    repair = Repair(context, fix=bool(named), watch=False)
    sender.append(buffer, [call], repair)
    if named:
        sender.finish(buffer, repair, named)


def write_calls(sender: PayloadSender, buffer: BytesIO) -> None:
    """Puts the calls of `in_every_worker` ahead of the Process, in the same pickle."""
    if settings.worker_calls:
        calls = [Call(*call) for call in settings.worker_calls]
        named = [("in_every_worker", list(call[1:])) for call in settings.worker_calls]
        context = sender.new_context()
        context.inheriting = True
        sender.dump_with(repair := Repair(context, fix=True, watch=False), calls)
        sender.finish(buffer, repair, named)  # type: ignore[arg-type]
        buffer.seek(-1, 1)
        buffer.write(pickle.POP)  # in place of STOP


def attach(sender: PayloadSender, buffer: BytesIO, snapshot: Snapshot | None) -> Callable[[], None] | None:
    """Appends what must share the payload's objects. Returns what can wait until the worker exists."""
    if reducers := table.registered:
        _append_copies(sender, buffer, Call(table.adopt, reducers), [("reducers", reducers)])
    if snapshot is None:
        return None
    group = roots.group_of(sender.payload)
    kept = {} if group is None else vars(group)
    if settings.fix and not snapshot.is_taken:
        kept[_SHARED] = _Shared(_taking(snapshot, sender)())
    if any(shared := [dict(kept.get(_SHARED, ())), *(each.handles() for each in imports.unmerged())]):
        _append_copies(sender, buffer, Call(imports.note_arrived, shared), [("a global", shared)])
    take = None if snapshot.is_taken else _taking(snapshot, sender)
    return partial(_finish, snapshot, take, is_shared=group is not None)


def _finish(snapshot: Snapshot, take: Callable[[], object] | None, *, is_shared: bool) -> None:
    """Takes explain mode's snapshot, which only serves warnings and so must not fail the start."""
    try:
        if take:
            take()
    except Exception as fault:
        report_internal_error(fault)
    if not is_shared:
        snapshot.close_if_complete()
