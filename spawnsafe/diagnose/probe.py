"""Pickles an object to nowhere, stepping over each culprit, so that one run meets them all."""

from __future__ import annotations

import pickle
import socket
from typing import Any

from spawnsafe.diagnose.findings import describe, too_deep
from spawnsafe.diagnose.graph import Graph
from spawnsafe.diagnose.search import Roots
from spawnsafe.kinds.arrays import is_array
from spawnsafe.kinds.classes import FAULTY_HOOK
from spawnsafe.kinds.judge import Verdict, enter_private, examine, find_kind, is_private, settle
from spawnsafe.kinds.kind import FINE, SINK, Trip
from spawnsafe.kinds.table import can_be_inert
from spawnsafe.program.ownership import own_attributes
from spawnsafe.report.model import Finding
from spawnsafe.report.outcomes import CARRIED
from spawnsafe.system.internals import Rehearsal

_NOTHING = (int, ())
# Their reducers duplicate descriptors or move memory, and send nothing of the user's.
_EFFECTFUL = ("multiprocessing.connection", "multiprocessing.heap", "multiprocessing.sharedctypes", "torch.")


class _Probe(pickle.Pickler):
    def __init__(self, trip: Trip, original: BaseException | None) -> None:
        super().__init__(SINK, trip.protocol)
        self.trip, self.original = trip, original
        self.graph = Graph({}, {})
        self.inert: set[type] = set()
        self.last: object = None

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in self.inert:
            return NotImplemented
        if self._is_opaque(obj):
            return _NOTHING
        verdict, reduction = examine(obj, self.trip)
        if verdict and self._is_second_thought(verdict):
            verdict, reduction = None, (int, (), own_attributes(obj))
        if verdict:
            self.graph.verdicts[id(obj)] = verdict
        elif can_be_inert(type(obj)) and type(obj) not in self.trip.table:
            self.inert.add(type(obj))
        kept, reduction = settle(_NOTHING if verdict and reduction is None else reduction)
        self.graph.reductions[id(obj)] = obj, kept
        self.last = self.last if reduction is NotImplemented else obj
        if kept and not _is_well_formed(kept):
            self.graph.verdicts[id(obj)] = Verdict(obj, FAULTY_HOOK, self.trip).blame(
                pickle.PicklingError(), None
            )
            del self.graph.reductions[id(obj)]
            return _NOTHING
        return enter_private(reduction, self.trip) if kept and is_private(type(obj)) else reduction

    def _is_opaque(self, obj: Any) -> bool:
        module = getattr(self.trip.table.get(type(obj)), "__module__", None) or ""
        bare = type(obj) is socket.socket or (
            is_array(obj) and not obj.dtype.hasobject and not own_attributes(obj)
        )
        return (bare or module.startswith(_EFFECTFUL)) and find_kind(obj, self.trip) is None

    def _is_second_thought(self, verdict: Verdict) -> bool:
        """A `__getstate__` that deletes attributes is not at fault if it fails when asked again."""
        error = verdict.error
        return (
            self.original is not None
            and error is not None
            and verdict.kind is FAULTY_HOOK
            and type(error) in (KeyError, AttributeError)
            and (type(self.original), self.original.args) != (type(error), error.args)
        )


def _is_well_formed(reduction: tuple) -> bool:
    return len(reduction) >= 2 and callable(reduction[0]) and isinstance(reduction[1], tuple)


def diagnose(
    payload: object, roots: Roots, trip: Trip, original: BaseException | None = None, *, fix: bool = False
) -> list[Finding]:
    """Every culprit in the payload, except those that would be carried as things stand."""
    trip.dry = True
    probe, deep = _Probe(trip, original), []
    try:
        with Rehearsal():
            probe.dump(payload)
    except RecursionError:
        deep = [too_deep(probe.graph, roots)]
    except Exception as error:  # raised by the pickler itself, about what a hook has just returned
        culprit = payload if probe.last is None else probe.last
        probe.graph.verdicts[id(culprit)] = Verdict(culprit, FAULTY_HOOK, trip).blame(error, None)
    culprits = [
        verdict
        for verdict in probe.graph.verdicts.values()
        if verdict.stock != FINE and not (verdict.outcome == CARRIED and (fix or verdict.private))
    ]
    return list(dict.fromkeys(describe(probe.graph, roots, culprits).values())) + deep
