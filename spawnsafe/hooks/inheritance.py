"""Adds to a payload the state that a forked worker would have had."""

from __future__ import annotations

import pickle
from contextlib import contextmanager
from io import BytesIO
from multiprocessing.reduction import ForkingPickler

from spawnsafe.hooks.routes import Route
from spawnsafe.hooks.transfer import Transfer, confess
from spawnsafe.kinds import table
from spawnsafe.kinds.code import has_name
from spawnsafe.kinds.kind import Call
from spawnsafe.repair.onepass import Repair
from spawnsafe.report.outcomes import CARRIED
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from spawnsafe.script.estate import Estate
    from spawnsafe.script.survey import Candidate


def _bequeath(transfer: Transfer, buffer: BytesIO, candidates: list[Candidate], *, values: bool) -> None:
    """In the payload's own pickle, so that a global which is also an argument stays one object."""
    if not values:  # only repair could name the other owners
        candidates = [each for each in candidates if type(each.key[0]) is str or has_name(each.key[0])]
    if candidates:
        from spawnsafe.script.bequest import Bequest, settle_all

        call = Call(settle_all, [Bequest(each, with_value=values) for each in candidates])
        _append_copies(transfer, buffer, call, [(each.path, each.value) for each in candidates if values])


def _append_copies(transfer: Transfer, buffer: BytesIO, call: Call, roots: list) -> None:
    trip = transfer.new_trip()
    trip.inheriting = True
    repair = Repair(trip, fix=bool(roots), watch=False)
    transfer.append(buffer, [call], repair)
    if roots:
        transfer.append(buffer, transfer.afterwards(repair, roots))


def _carried_code(repair: Repair) -> list[object]:
    by_value = (
        each
        for each in repair.verdicts.values()
        if "code" in each.kind.traits or each.kind.name == "generator"
    )
    return [verdict.obj for verdict in by_value if verdict.outcome == CARRIED]


def _add_absent(transfer: Transfer, buffer: BytesIO) -> None:
    if transfer.repair and settings.has_spawned and (code := _carried_code(transfer.repair)):
        from spawnsafe.script.survey import absent_only

        _bequeath(transfer, buffer, absent_only(code), values=True)


def add_to_start(transfer: Transfer, buffer: BytesIO, estate: Estate | None) -> None:
    assert transfer.repair
    if reducers := table.registered:
        _append_copies(transfer, buffer, Call(table.adopt, reducers), [("reducers", reducers)])
    code = transfer.repair.code + _carried_code(transfer.repair)
    if settings.fix:
        _add_state(transfer, buffer, code, estate)
        return
    _add_absent(transfer, buffer)
    if settings.installed:
        add_comparisons(transfer, buffer, code, estate)


def add_comparisons(transfer: Transfer, buffer: BytesIO, code: list[Any], estate: Estate | None) -> None:
    """Explain mode's share, which sends no value and so no descriptor."""
    with _harmless(buffer):
        _add_state(transfer, buffer, code, estate)


@contextmanager
def _harmless(buffer: BytesIO) -> Iterator[None]:
    """Outside fix mode an addition only serves a warning, so the payload goes without one that fails."""
    end = buffer.tell() - 1
    try:
        yield
    except Exception as fault:
        if settings.fix:
            raise
        buffer.seek(end)
        buffer.write(pickle.STOP)
        buffer.truncate()
        confess(fault)


def _add_state(transfer: Transfer, buffer: BytesIO, code: list[Any], estate: Estate | None) -> None:
    from spawnsafe.script import logs
    from spawnsafe.script.survey import survey

    candidates, reach = survey(code)
    if estate:
        candidates, opening = estate.at_start(candidates, reach)
        transfer.append(buffer, [opening])
    if reach.names.isdisjoint(logs.CONFIGURING) and (logging := logs.describe(with_handlers=settings.fix)):
        handlers = [("logging", logging[-1])] if settings.fix else []
        _append_copies(transfer, buffer, Call(logs.inherit, *logging), handlers)
    _bequeath(transfer, buffer, candidates, values=settings.fix)
    if settings.fix:
        from spawnsafe.script import catch_up, samples

        if taken := estate.samples if estate else list(samples.take()):
            transfer.append(buffer, [Call(catch_up.catch_up, taken)])


def add_to_message(transfer: Transfer, buffer: BytesIO, estate: Estate | None) -> None:
    assert transfer.repair
    if estate is None or not settings.fix:
        _add_absent(transfer, buffer)
    if estate is not None:
        add_to_task(transfer, buffer, estate, transfer.repair.code + _carried_code(transfer.repair))


def add_to_task(transfer: Transfer, buffer: BytesIO, estate: Estate, code: list[Any]) -> None:
    with _harmless(buffer):
        if call := estate.for_task(code, _pack):
            transfer.append(buffer, [call])


def _pack(candidates: list[Candidate]) -> bytes:
    """A pickle of its own, which each worker of a pool loads once."""
    buffer = BytesIO()
    roots: Any = [(each.path, each.value) for each in candidates]
    transfer = Transfer(ForkingPickler(buffer), None, None, lambda _: Route("a global", roots))
    transfer.dump()
    _bequeath(transfer, buffer, candidates, values=settings.fix)
    transfer.close()
    return buffer.getvalue()
