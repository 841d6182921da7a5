"""Looks at each object as it is pickled, and sends culprits in a way that works.

There is no second attempt: that would duplicate descriptors twice, and drain one-shot iterators.
"""

from __future__ import annotations

import sys
from functools import partial
from itertools import islice
from types import FunctionType, ModuleType

from spawnsafe.kinds import table
from spawnsafe.kinds.by_value import is_code
from spawnsafe.kinds.classify import (
    Decision,
    enter_private,
    examine,
    find_kind,
    is_held_by_picklable,
    is_private,
    keep_and_send,
)
from spawnsafe.kinds.code import name_of
from spawnsafe.kinds.kind import DIFFERS, FAILS, FINE, LOAD_FAILS, LOAD_MAY_FAIL, SendContext, error_alone
from spawnsafe.program.ownership import class_module, class_name, is_compiled, module_of, module_vars
from spawnsafe.report.outcomes import CARRIED, REFUSED
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_plain_classes, _named_code = table.plain_classes, table.named_code


class Repair:
    """One pass over a payload.

    With `fix`, repairs everything. Without, only what @picklable instances hold, and notes the rest.
    """

    def __init__(self, context: SendContext, *, fix: bool, watch: bool) -> None:
        self.context, self.fix, self.watch = context, fix, watch
        self.code: list[Any] = []  # the functions, classes and modules that were sent
        self.reductions: dict[int, tuple] = {}
        self.decisions: dict[int, Decision] = {}  # what was repaired
        self.noted: list[Decision] = []  # what was not, and will not arrive as it would under fork
        self.refused = self.halted = self.met_private = self._has_failed = False
        self.is_unused = True  # it has met only what earlier payloads have shown to be healthy

    def reducer_override(self, obj: object) -> Any:
        if type(obj) in _plain_classes:
            return NotImplemented
        if (shortcut := self.context.shortcuts.get(type(obj))) and (reduction := shortcut(obj, self.context)):
            return reduction
        if (
            (known := _named_code.get(id(obj)))
            and known[0].get(known[1]) is obj
            and not self.context.starting
        ):
            self.code.append(obj)
            return NotImplemented
        return self._consider(obj)

    def _consider(self, obj: Any) -> Any:
        cls, context, self.is_unused = type(obj), self.context, False
        if cls is FunctionType or issubclass(cls, (type, ModuleType)):
            self.code.append(obj)
        private = is_private(cls)
        self.met_private |= private
        if self.halted:
            return NotImplemented
        if not (self.fix or private or context.private):
            if not (
                settings.has_decorated and find_kind(obj, context, (FAILS,)) and is_held_by_picklable(obj)
            ):
                return self._observe(obj)
            context.private += 1  # it is met here first, but a decorated instance holds it too
            try:
                return self._consider(obj)
            finally:
                context.private -= 1
        decision, reduction = examine(obj, context)
        if decision and decision.outcome != CARRIED and (theirs := context.sender.own_reduction(decision)):
            reduction = theirs
        elif decision is None:
            if table.pickles_plainly(cls) and _has_no_reducer(cls, context):
                _plain_classes.add(cls)
            elif reduction is NotImplemented and not context.starting:
                _remember_name(obj)
        elif decision.outcome == REFUSED and not context.inheriting:
            self.refused = True
            return self._halt(decision)
        elif not private and self._is_expected(decision):
            return self._halt(decision)
        else:
            self.decisions[id(obj)] = decision
            reduction = _equivalent(decision)
        kept, reduction = keep_and_send(reduction)
        self.reductions[id(obj)] = obj, kept
        if (
            kept
            and kept[0] is getattr
            and type(kept[1][0]) not in _plain_classes
            and self._may_be_left(kept[1][0])
        ):
            from spawnsafe.kinds.placeholder import attribute_of

            return attribute_of, kept[1]
        return enter_private(reduction, context) if private and kept else reduction

    def _is_expected(self, decision: Decision) -> bool:
        """Whether this is where plain pickling of a message would fail, and the program handles that."""
        context = self.context
        if (
            decision.plain_python != FAILS
            or self._has_failed
            or context.private
            or context.starting
            or context.inheriting
        ):
            return False
        self._has_failed = True
        error = decision.error or error_alone(decision.obj, context)
        return isinstance(error, Exception) and context.sender.is_handled(error)

    def _may_be_left(self, owner: object) -> bool:
        cls = type(owner)
        return not issubclass(cls, (type, ModuleType)) and bool(table.kinds_of(cls) or is_compiled(cls))

    def _halt(self, decision: Decision) -> Any:
        """Stops repairing, so that pickle fails in its own way and with the usual error."""
        self.halted = True
        if decision.error:
            raise decision.error
        return NotImplemented

    def _observe(self, obj: Any) -> Any:
        """Changes nothing that is sent."""
        cls = type(obj)
        self.reductions[id(obj)] = obj, None
        if table.pickles_plainly(cls) and cls not in self.context.table:
            if examine(obj, self.context)[0] is None:
                _plain_classes.add(cls)
        elif self.watch and (kind := find_kind(obj, self.context, (LOAD_FAILS, LOAD_MAY_FAIL, DIFFERS))):
            self.context.dry = True
            self.noted.append(Decision(obj, kind, self.context))
            self.context.dry = False
        return NotImplemented

    def code_sent(self) -> list[Any]:
        """The code that was sent, with what is inside objects that pickle it themselves, as cloudpickle
        wrappers do.
        """
        if not self.reductions:
            return self.code
        from spawnsafe.program.reach import code_in

        hooked = [obj for obj, _ in islice(self.reductions.values(), 100) if not is_code(obj)]
        return [*self.code, *code_in(hooked)]

    def culprits(self) -> list[Decision]:
        return [
            decision
            for decision in self.decisions.values()
            if decision.outcome != CARRIED
            or not (decision.plain_python == FINE or self.context.sender.copes_with(decision))
        ]


def _has_no_reducer(cls: type, context: SendContext) -> bool:
    """multiprocessing's own for `partial`, which is in each task of an executor's `map`, does not count."""
    return cls not in context.table or (
        cls is partial and module_of(context.table[cls]) == "multiprocessing.reduction"
    )


def _remember_name(code: Any) -> None:
    module, name = name_of(code)
    if (namespace := module_vars(sys.modules.get(module))).get(name) is code:
        _named_code[id(code)] = namespace, name, code


def _equivalent(decision: Decision) -> Any:
    if decision.outcome == CARRIED and "reopens" not in decision.kind.traits:
        return decision.reduction
    from spawnsafe.kinds import placeholder

    module, name = class_module(type(decision.obj)), class_name(type(decision.obj))
    if decision.outcome == CARRIED:
        return placeholder.rebuild_or_leave, (*decision.reduction, module, name)
    text = f"spawnsafe: a {name} was left behind by the process that sent it: {decision.reason}"
    return placeholder.Placeholder, (module, name, text)
