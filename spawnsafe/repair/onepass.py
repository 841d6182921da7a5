"""Looks at each object as it is pickled, and sends culprits in a way that works.

There is no second attempt: that would duplicate descriptors twice, and drain one-shot iterators.
"""

from __future__ import annotations

from itertools import islice
from types import FunctionType, ModuleType

from spawnsafe.kinds import table
from spawnsafe.kinds.by_value import is_code
from spawnsafe.kinds.judge import Verdict, enter_private, examine, find_kind, is_private, settle
from spawnsafe.kinds.kind import DIFFERS, DOOMED, DOUBTFUL, FAILS, FINE, Trip
from spawnsafe.program.ownership import class_module, class_name
from spawnsafe.report.outcomes import CARRIED, REFUSED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_inert = table.inert


class Repair:
    """With `fix`, repairs everything. Without, only what @picklable instances hold, and notes the rest."""

    def __init__(self, trip: Trip, *, fix: bool, watch: bool) -> None:
        self.trip, self.fix, self.watch = trip, fix, watch
        self.code: list[Any] = []  # the functions, classes and modules that were sent
        self.reductions: dict[int, tuple] = {}
        self.verdicts: dict[int, Verdict] = {}  # what was repaired
        self.noted: list[Verdict] = []  # what was not, and will not arrive as it would under fork
        self.refused = self.halted = self.met_private = False

    def reducer_override(self, obj: object) -> Any:
        return NotImplemented if type(obj) in _inert else self._consider(obj)

    def _consider(self, obj: Any) -> Any:
        cls, trip = type(obj), self.trip
        if cls is FunctionType or issubclass(cls, (type, ModuleType)):
            self.code.append(obj)
        private = is_private(cls)
        self.met_private |= private
        if self.halted:
            return NotImplemented
        if not (self.fix or private or trip.private):
            return self._observe(obj)
        verdict, reduction = examine(obj, trip)
        if verdict is None:
            if table.can_be_inert(cls) and cls not in trip.table:
                _inert.add(cls)
        elif verdict.outcome == REFUSED and not trip.inheriting:
            self.refused = True
            return self._halt(verdict)
        elif (
            verdict.stock == FAILS
            and not (private or trip.private or trip.inheriting or self.verdicts)
            and trip.sender.is_handled()
        ):
            return self._halt(verdict)
        else:
            self.verdicts[id(obj)] = verdict
            reduction = _equivalent(verdict)
        kept, reduction = settle(reduction)
        self.reductions[id(obj)] = obj, kept
        if kept and kept[0] is getattr and type(kept[1][0]) not in _inert and self._may_be_left(kept[1][0]):
            from spawnsafe.repair.placeholder import attribute_of

            return attribute_of, kept[1]
        return enter_private(reduction, trip) if private and kept else reduction

    def _may_be_left(self, owner: object) -> bool:
        return bool(table.kinds_of(type(owner))) and not issubclass(type(owner), type)

    def _halt(self, verdict: Verdict) -> Any:
        """From here on pickle is left to fail in its own way, so that the error is the usual one."""
        self.halted = True
        if verdict.error:
            raise verdict.error
        return NotImplemented

    def _observe(self, obj: Any) -> Any:
        """Changes nothing that is sent."""
        cls = type(obj)
        self.reductions[id(obj)] = obj, None
        if table.can_be_inert(cls) and cls not in self.trip.table:
            if examine(obj, self.trip)[0] is None:
                _inert.add(cls)
        elif self.watch and (kind := find_kind(obj, self.trip, (DOOMED, DOUBTFUL, DIFFERS))):
            self.trip.dry = True
            self.noted.append(Verdict(obj, kind, self.trip))
            self.trip.dry = False
        return NotImplemented

    def code_sent(self) -> list[Any]:
        """With what is inside objects that pickle it by themselves, as a cloudpickle wrapper does."""
        from spawnsafe.program.reach import code_in

        hooked = [obj for obj, _ in islice(self.reductions.values(), 100) if not is_code(obj)]
        return [*self.code, *code_in(hooked)]

    def culprits(self) -> list[Verdict]:
        return [
            verdict
            for verdict in self.verdicts.values()
            if verdict.stock != FINE or verdict.outcome != CARRIED
        ]


def _equivalent(verdict: Verdict) -> Any:
    if verdict.outcome == CARRIED and "reopens" not in verdict.kind.traits:
        return verdict.reduction
    from spawnsafe.repair import placeholder

    module, name = class_module(type(verdict.obj)), class_name(type(verdict.obj))
    if verdict.outcome == CARRIED:
        return placeholder.rebuild_or_leave, (*verdict.reduction, module, name)
    text = f"spawnsafe: a {name} was left behind by the process that sent it: {verdict.reason}"
    return placeholder.Placeholder, (module, name, text)
