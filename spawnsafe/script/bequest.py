"""One name on its way from the parent, and what the worker does with it."""

from __future__ import annotations

import sys
from collections import deque
from itertools import islice
from types import FunctionType

from spawnsafe.kinds import by_value
from spawnsafe.program import namespaces, reimport
from spawnsafe.program.ownership import class_name, is_users_class, own_attributes
from spawnsafe.script.catch_up import settled
from spawnsafe.script.digest import Digest
from spawnsafe.script.survey import ABSENT, CHANGED, SHARED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.script.reach import Key
    from spawnsafe.script.survey import Candidate

_NOTHING = object()
_TITLE = "a worker imports the program afresh, and does not inherit what the parent did since"
_PASS_IT = "pass it to the worker as an argument, or set it in a pool's initializer"
_REASONS = {
    ABSENT: "the worker's code reads it, but only the parent has run the line that defines it",
    CHANGED: "the worker's code reads it, but has its value from import time, not the parent's",
    SHARED: "each worker makes its own when it imports the module, so nothing is shared with the parent",
}


class Bequest:
    """In explain mode it has no value, only the means to notice a difference."""

    def __init__(self, candidate: Candidate, *, with_value: bool) -> None:
        self.owner, self.name = candidate.key
        self.why, self.quiet, self.path = candidate.why, candidate.quiet, candidate.path
        self.rebound, self.rebound_by_parent = candidate.rebound, candidate.rebound_by_parent
        self.type_name = class_name(type(candidate.value))
        self.filename = namespaces.globals_of(self.owner).get("__file__") if type(self.owner) is str else None
        self.importable = type(self.owner) is not str or reimport.can_import(self.owner)
        change = next((change for change in candidate.changes if not change.write.on_demand), None)
        change = change or next(iter(candidate.changes), None)
        self.place = (change.filename, change.write.line) if change and self.why != SHARED else None
        self.digest, self.exact = 0, False
        if self.why == CHANGED:
            digest = Digest(candidate.value)
            self.digest, self.exact = digest.value, digest.exact
        self.value = (candidate.value,) if with_value else None

    def _own_value(self) -> object:
        if type(self.owner) is not str:
            return self.owner.__dict__.get(self.name, _NOTHING)
        if self.importable:
            by_value.look_up(self.owner)
        elif self.value:
            namespaces.stand_in(self.owner, self.filename)
        return namespaces.globals_of(self.owner).get(self.name, _NOTHING)

    def settle(self) -> bool:
        """Returns whether the user should hear of it."""
        key = self.owner, self.name
        caught_up, settled[key] = settled.get(key), False
        if caught_up is not None:
            return caught_up and not self.quiet
        own = self._own_value()
        differs = (
            own is _NOTHING
            or self.why == SHARED
            or (self.why == CHANGED and Digest(own).value != self.digest)
        )
        if self.value and (differs or self._may_differ_unseen(self.value[0])):
            take(key, own, self.value[0], rebound=self.rebound)
        # By-value code has brought some definitions along already, and was announced for itself.
        return differs and not self.quiet and (self.importable or bool(self.value))

    def _may_differ_unseen(self, value: object) -> bool:
        if self.why != CHANGED or self.exact:
            return False
        # A handle that the worker has opened for itself is better than none, unless the parent's is another.
        return self.rebound_by_parent or not _holds_placeholder(value)

    def finding(self) -> Any:
        from spawnsafe.program import places
        from spawnsafe.report.model import Finding
        from spawnsafe.report.outcomes import CARRIED, LEFT_BEHIND

        place = places.Place(*self.place) if self.place else None
        if place is None and self.filename:
            place = places.before(self.filename, self.name, sys.maxsize)
        outcome = LEFT_BEHIND if self.value and _is_placeholder(self.value[0]) else CARRIED
        where = places.fields(place)
        return Finding(self.path, "global", self.type_name, _REASONS[self.why], _PASS_IT, outcome, **where)


def take(key: Key, own: Any, value: Any, *, rebound: bool) -> None:
    owner, name = key
    if type(owner) is str:
        namespaces.bind(owner, name, value)
    else:
        (setattr if type(owner) is FunctionType else type.__setattr__)(owner, name, value)
    if own is not _NOTHING and not rebound and type(own) is type(value):
        _merge(own, value)
        _rebind_aliases(own, value)


def _is_placeholder(value: object) -> bool:
    return class_name(type(value)) == "Placeholder" and type(value).__module__.startswith("spawnsafe")


def _holds_placeholder(value: Any) -> bool:
    pending, seen = [value], set()
    for each in islice(pending, 10_000):
        if _is_placeholder(each):
            return True
        if id(each) not in seen and not by_value.is_code(each):
            seen.add(id(each))
            pending += each.values() if type(each) is dict else each if type(each) in (list, tuple) else ()
            pending += own_attributes(each).values()
    return False


def _merge(own: Any, value: Any) -> None:
    """Defaults, closures and other objects may hold the worker's own object, so it is updated too."""
    tables = (
        [(own, value)]
        if isinstance(own, dict) and type(own).__module__ in ("builtins", "collections")
        else []
    )
    if is_users_class(type(own)) or type(own).__module__ in ("types", "argparse"):
        tables.append((own_attributes(own), own_attributes(value)))
    for mine, theirs in tables:
        theirs.update(
            {key: mine[key] for key, each in theirs.items() if _is_placeholder(each) and key in mine}
        )
        mine.clear()
        dict.update(mine, theirs) if type(mine) is dict else mine.update(dict(theirs))
    if type(own) in (list, set, deque):
        own.clear()
        (own.update if type(own) is set else own.extend)(value)


def _rebind_aliases(own: object, value: object) -> None:
    """`from config import OPTIONS` makes a second name for one object."""
    from spawnsafe.script import project

    for module, namespace in project.modules().items():
        for name in [name for name, each in namespace.items() if each is own]:
            namespaces.bind(module, name, value)


def settle_all(bequests: list[Bequest]) -> None:
    if news := [bequest for bequest in bequests if bequest.settle()]:
        from spawnsafe.report import publish
        from spawnsafe.report.model import Report

        publish.warn(
            Report(_TITLE, [bequest.finding() for bequest in news], repaired=news[0].value is not None)
        )
