"""What stays the worker's own although the parent's differs. It depends on what the worker's code does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from spawnsafe.program.actions import ARGUMENT
from spawnsafe.state.decisions import findings, resources
from spawnsafe.state.decisions.later_writes import LaterWrites
from spawnsafe.state.decisions.own_writes import is_only_namesake, is_workers_to_set
from spawnsafe.state.decisions.run_once import RunOnce
from spawnsafe.state.decisions.workers_code import Steps, WorkersCode, Writes
from spawnsafe.state.outside.setting import Setting
from spawnsafe.state.table import node_of
from spawnsafe.state.worker.comparison import MISSING

if TYPE_CHECKING:
    from spawnsafe.state.worker.comparison import Path


def _is_hash(key: Any, reference: Any) -> bool:
    """A string's hash holds only under the seed of the process that took it."""
    numbers = [reference, key[0] if type(key) is tuple and key else None]
    return any(type(each) is int and 1 << 48 < abs(each) < 1 << 63 for each in numbers)


class _Differences:
    """Indexed by name, as a large program has many, and many actions that could write them."""

    def __init__(self, paths: Iterable[Path], code: WorkersCode) -> None:
        self._code = code
        self._by_name: defaultdict[str | None, list[tuple[Path, Steps]]] = defaultdict(list)
        for path in paths:
            for name in dict(steps := code.steps(path)):
                self._by_name[name].append((path, steps))

    def written_by(self, writes: Writes, *, take: bool = False) -> list[Path]:
        """With `take`, they are not returned again under these names."""
        found: dict[Path, None] = {}
        for name in self._by_name.keys() & writes.by_name:
            found.update((path, None) for path, steps in self._by_name[name] if writes.to(steps))
            if take:
                self._by_name[name] = [each for each in self._by_name[name] if each[0] not in found]
        return [path for path in found if not is_only_namesake(self._code, path)]


def stays_own(
    paths: list[Path], code: WorkersCode, incomplete: set[int], settings: list[Setting], *, by_name: bool
) -> tuple[list[Path], list[Path]]:
    """Of these differences: those to undo, and the descriptor numbers that nothing can stand in for.

    `settings` are those that the worker has inherited.
    """
    comparison, run_once = code.comparison, RunOnce(code)
    own: list[Path] = []
    numbers: list[Path] = []
    along: list[Writes] = []  # what is written along with something that the worker does for itself
    flags: set[Path] = set()  # the run-once ones
    travelling: dict[Path, Writes] = {}  # those of them that travel, with what their set-ups write
    references = {path: comparison.rows[path[-1][0]][3].get(path[-1][1], MISSING) for path in paths}
    lacking = _Differences((path for path in paths if node_of(references[path]) in incomplete), code)
    movable = _Differences((path for path in paths if node_of(references[path]) not in incomplete), code)
    later, lost = LaterWrites(code), list[tuple["Path", list["Path"]]]()
    names = {name for path in paths for name, _ in code.steps(path)}
    has_other_seed = comparison.table.has_other_seed()
    for path, reference in references.items():
        node, key = path[-1]
        set_up = run_once.guarded_by(path, incomplete)
        is_by_hand = bool(set_up) and not by_name and later.sets_by_hand(path, set_up)
        if set_up and not is_only_namesake(code, path) and not (is_by_hand and path in run_once.on_condition):
            flags.add(path)
            writes = Writes(set_up)
            is_whole = not (by_name or lacking.written_by(writes))
            if is_whole and run_once.has_travelled(set_up, settings, names):
                travelling[path] = writes
                continue
            data = [] if by_name else [each for each in movable.written_by(writes) if each != path]
            is_changed = bool(data) and later.by_anyone(data, path, set_up)
            takes_arguments = bool(data) and any(each.kind == ARGUMENT for each in set_up)
            # Run again, it would not give the parent's values. That outweighs what a library may do unasked.
            if (is_changed or takes_arguments) and is_whole and run_once.only_asks(set_up, names):
                travelling[path] = writes
            else:
                along.append(writes)
                own.append(path)
                lost += [(path, data)] if is_changed else []
                if is_by_hand:
                    findings.warn_of_flag(path, code)
        elif node_of(reference) in incomplete and code.can_make(path) and not is_only_namesake(code, path):
            along.append(resources.written_with(code, path))
            own.append(path)
        elif (
            type(reference) is int
            and reference in comparison.table.descriptors
            and resources.treats_as_descriptor(code, path)
        ):
            number = comparison.own_parts.get(node, {}).get(key)
            (own if (type(number) is int and number > 2) or code.can_make(path) else numbers).append(path)
        elif node not in comparison.own_parts:
            continue
        elif has_other_seed and _is_hash(key, reference) and code.loads("hash", anywhere=True):
            own.append(path)
        elif by_name and (is_workers_to_set(code, path) or code.library_writes(path)):
            own.append(path)
    for flag, data in lost:
        findings.warn_of_set_up(flag, data, code)
    matched = [path for path in paths if path[-1][0] in comparison.own_parts]
    return _with_companions(own, along, flags, travelling, matched, code), numbers


def _with_companions(
    own: list[Path],
    along: list[Writes],
    flags: set[Path],
    travelling: dict[Path, Writes],
    matched: list[Path],
    code: WorkersCode,
) -> list[Path]:
    """Adds the differences that make sense only together with those that are undone."""
    left = _Differences((path for path in matched if path not in flags) if along or travelling else (), code)
    undone = [path for path in own if path not in flags]
    while undone or along:
        # A flag goes with its data, also where that is undone for another's sake.
        is_affected = _Differences(undone, code).written_by
        for flag in [flag for flag, writes in travelling.items() if is_affected(writes)]:
            own.append(flag)
            along.append(travelling.pop(flag))
        undone, along = [path for writes in along for path in left.written_by(writes, take=True)], []
        own += undone
    containers = {path[:-1]: path for path in own}.values()
    in_step = {step for path in containers for step in resources.changed_with(code, path)}
    return own + [path for path in matched if not in_step.isdisjoint(path)]
