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
from spawnsafe.kinds.classify import Decision, enter_private, examine, find_kind, is_private, keep_and_send
from spawnsafe.kinds.kind import FINE, SINK, SendContext
from spawnsafe.kinds.table import pickles_plainly
from spawnsafe.program.ownership import own_attributes
from spawnsafe.report.model import Finding
from spawnsafe.report.outcomes import CARRIED
from spawnsafe.system.handover import DryRunPopen
from spawnsafe.system.packages import standard_name

_NOTHING = (int, ())
# Their reducers duplicate descriptors or move memory, and send nothing of the user's.
_EFFECTFUL = (
    "multiprocessing.connection",
    "multiprocessing.heap",
    "multiprocessing.sharedctypes",
    "torch.",
    "joblib._memmapping_reducer",
)


class _Probe(pickle.Pickler):
    def __init__(self, context: SendContext, original: BaseException | None) -> None:
        super().__init__(SINK, context.protocol)
        self.context, self.original = context, original
        self.graph = Graph({}, {})
        self.plain_classes: set[type] = set()
        self.last: object = None

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in self.plain_classes:
            return NotImplemented
        if self._is_opaque(obj):
            return _NOTHING
        decision, reduction = examine(obj, self.context)
        if decision and self._fails_only_when_repeated(decision):
            decision, reduction = None, (int, (), own_attributes(obj))
        if decision:
            self.graph.decisions[id(obj)] = decision
        elif pickles_plainly(type(obj)) and type(obj) not in self.context.table:
            self.plain_classes.add(type(obj))
        kept, reduction = keep_and_send(_NOTHING if decision and reduction is None else reduction)
        self.graph.reductions[id(obj)] = obj, kept
        self.last = self.last if reduction is NotImplemented else obj
        if kept and not _is_well_formed(kept):
            self.graph.decisions[id(obj)] = Decision(obj, FAULTY_HOOK, self.context).set_error(
                pickle.PicklingError(), None
            )
            del self.graph.reductions[id(obj)]
            return _NOTHING
        return enter_private(reduction, self.context) if kept and is_private(type(obj)) else reduction

    def _is_opaque(self, obj: Any) -> bool:
        module = getattr(self.context.table.get(type(obj)), "__module__", None) or ""
        bare = type(obj) is socket.socket or (
            is_array(obj) and not obj.dtype.hasobject and not own_attributes(obj)
        )
        return (bare or standard_name(module).startswith(_EFFECTFUL)) and find_kind(obj, self.context) is None

    def _fails_only_when_repeated(self, decision: Decision) -> bool:
        """Whether the error is that of a `__getstate__` which deletes attributes, and was asked a second
        time.
        """
        error = decision.error
        return (
            self.original is not None
            and error is not None
            and decision.kind.name == FAULTY_HOOK.name
            and type(error) in (KeyError, AttributeError)
            and (type(self.original), self.original.args) != (type(error), error.args)
        )


def _is_well_formed(reduction: tuple) -> bool:
    return len(reduction) >= 2 and callable(reduction[0]) and isinstance(reduction[1], tuple)


def diagnose(
    payload: object,
    roots: Roots,
    context: SendContext,
    original: BaseException | None = None,
    *,
    fix: bool = False,
) -> list[Finding]:
    """Every culprit in the payload, except those that would be carried as things stand."""
    context.dry = True
    probe, deep = _Probe(context, original), []
    try:
        with DryRunPopen():
            probe.dump(payload)
    except RecursionError:
        deep = [too_deep(probe.graph, roots)]
    except Exception as error:  # raised by the pickler itself, about what a hook has just returned
        culprit = payload if probe.last is None else probe.last
        probe.graph.decisions[id(culprit)] = Decision(culprit, FAULTY_HOOK, context).set_error(error, None)
    culprits = [
        decision
        for decision in probe.graph.decisions.values()
        if decision.plain_python != FINE
        and not (decision.outcome == CARRIED and (fix or decision.private))
        and not context.sender.copes_with(decision)
    ]
    return list(dict.fromkeys(describe(probe.graph, roots, culprits).values())) + deep
