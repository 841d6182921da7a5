"""Decides, in the parent, which of its names a worker should inherit."""

from __future__ import annotations

from types import FunctionType

from spawnsafe.kinds import by_value
from spawnsafe.kinds.code import name_of
from spawnsafe.program import reimport
from spawnsafe.script.reach import Reach

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.script.changes import Change
    from spawnsafe.script.reach import Key

ABSENT, CHANGED, SHARED = "absent", "changed", "shared"


class Candidate:
    """A name that may differ in the worker. Whether it does, only the worker can tell."""

    def __init__(self, key: Key, value: object, why: str, changes: list[Change], own: list[Change]) -> None:
        self.key, self.value, self.why, self.changes = key, value, why, changes
        self.rebound = any(change.rebinds for change in changes)
        self.rebound_by_parent = any(change.rebinds and change not in own for change in changes)
        self.replaced = any(
            change.rebinds and change.write.plain and not change.write.on_demand for change in own
        )
        # Code that sets a value for itself has seen to it. So, maybe, has code that never runs.
        self.quiet = any(change.write.plain and not change.write.on_demand for change in own)
        self.quiet |= reimport.skips_script and key[0] == "__main__"  # the missing guard was announced

    @property
    def path(self) -> str:
        owner, name = self.key
        if type(owner) is not str:
            return f"{name_of(owner)[1]}.{name}"
        return name if owner == "__main__" else f"{owner}.{name}"


def _travels_by_value(owner: Any) -> bool:
    if type(owner) is str:
        return False
    module, name = name_of(owner)
    return (
        "<locals>" in name
        or by_value.was_received(owner)
        or reimport.may_lack(module, name.partition(".")[0])
    )


def _has_resource(value: object) -> bool:
    """Calling a client does not make the worker's own any worse than the parent's."""
    from spawnsafe.script.digest import Digest

    return Digest(value).has_resource


def survey(code: list[object], initializer: Reach | None = None) -> tuple[list[Candidate], Reach]:
    """`initializer` is what the worker has already run, if this code comes to it as a task."""
    reach = Reach(code, every_method=True)
    owners = {owner for owner, _ in reach.reads}
    travelling = set(filter(_travels_by_value, owners))
    reads = {key: value for key, value in reach.reads.items() if key[0] not in travelling}
    if not reads:
        return [], reach
    from spawnsafe.script.changes import find_changes

    changes, candidates = find_changes(reads), []
    earlier = initializer.functions if initializer else set()
    functions = reach.functions | earlier
    absent = {owner for owner in owners if type(owner) is str and not reimport.can_import(owner)}
    for key, value in reads.items():
        if key not in changes and key not in reach.shared and key[0] not in absent:
            continue
        if any(change.rebinds and change.is_in(earlier) for change in changes.get(key, ())):
            continue
        own = [change for change in changes.get(key, ()) if change.is_in(functions)]
        # A function's attribute that the worker writes too is a count of its calls, or the like.
        routine = [
            each for each in own if each.write.on_demand or each.suspected or type(key[0]) is FunctionType
        ]
        counted = [change for change in changes.get(key, ()) if change not in routine]
        if counted and all(change.suspected for change in counted) and _has_resource(value):
            counted = []
        if key in reach.shared:
            candidates.append(Candidate(key, value, SHARED, counted, own))
        elif counted:
            candidates.append(Candidate(key, value, CHANGED, counted, own))
        elif key[0] in absent:
            candidates.append(Candidate(key, value, ABSENT, [], own))
    if candidates:
        surely = Reach(code, every_method=False).reads
        for candidate in candidates:
            candidate.quiet |= candidate.key not in surely
    return candidates, reach


def absent_only(code: list[object]) -> list[Candidate]:
    """For code that travels by value to a receiver which may have none of its globals."""
    reads = Reach(code, every_method=True).reads
    absent = [
        Candidate(key, value, ABSENT, [], [])
        for key, value in reads.items()
        if type(key[0]) is str and reimport.may_lack(*key)
    ]
    for candidate in absent:
        candidate.quiet = True  # the code itself is announced
    return absent
