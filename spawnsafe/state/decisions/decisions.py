"""Settles each difference once the worker has code that reads it: whether it stays own, or is warned of."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from spawnsafe.program.namespaces import globals_of
from spawnsafe.program.reach import Reach
from spawnsafe.state.decisions import findings
from spawnsafe.state.decisions.exceptions import stays_own
from spawnsafe.state.decisions.own_writes import is_workers_to_set
from spawnsafe.state.decisions.resources import empty_value
from spawnsafe.state.decisions.workers_code import WorkersCode
from spawnsafe.state.table import node_of
from spawnsafe.state.worker.comparison import MISSING, Comparison

if TYPE_CHECKING:
    from spawnsafe.state.table import Slot
    from spawnsafe.state.worker.comparison import Path
    from spawnsafe.state.worker.merge import Merge


class Decisions:
    def __init__(self, comparison: Comparison, merge: Merge | None, *, by_name: bool) -> None:
        """In explain mode there is no merge, and so only warnings."""
        self._comparison, self._merge, self._by_name = comparison, merge, by_name
        self._hashes_differ = comparison.table.has_other_seed()
        self._seen_ahead: set[Slot] = set()
        self._unmade: list[Path] = []  # placeholders that later code may know how to replace

    @property
    def is_open(self) -> bool:
        return bool(self._unmade) or self._hashes_differ

    def decide(self, undecided: dict[Slot, None], reach: Reach, settings: list[Slot]) -> None:
        """Takes from `undecided` the slots that this code uses. `settings` are all those that differ."""
        comparison = self._comparison
        code = WorkersCode(reach, comparison)
        due = [slot for slot in undecided if self._is_read(slot, code)]
        # Once the code has assigned one, it would be too late to give it the import's value.
        assigned = {slot for slot in undecided if self._merge and self._is_assigned(slot, reach)} - {*due}
        paths: dict = {}
        for slot in (*due, *assigned):
            del undecided[slot]
            if slot[0] not in comparison.libraries:
                paths[slot] = comparison.differences(slot)
        own: set[Path] = set()
        if self._merge and (paths or self._unmade):
            paths = {slot: list(each) for slot, each in paths.items()}
            own = self._keep_own(self._merge, paths, settings, code)
        is_script_by_value = "__file__" not in globals_of("__main__")  # which has been announced as a whole
        for slot in due:
            if slot[0] in comparison.libraries:
                self._decide_setting(slot, code)
            elif is_script_by_value and comparison.module_names.get(slot[0]) == "__main__":
                del paths[slot]
        inherited = ((path for path in paths[slot] if path not in own) for slot in due if slot in paths)
        findings.warn_of_differences(inherited, code, fix=bool(self._merge))
        if self._hashes_differ and code.loads("hash"):
            self._hashes_differ = False
            findings.warn_of_hashes(code)
        for node, path in list(comparison.uncompared.items()):
            if reach.covers(*comparison.owner_of(path[0])):
                del comparison.uncompared[node]
                findings.warn_of_own(node, path, code)

    def decide_ahead(self, undecided: dict[Slot, None], reach: Reach) -> None:
        """While a payload is still loading, undoes what its code writes, as its hooks are about to run."""
        comparison = self._comparison
        code = WorkersCode(reach, comparison)
        ours = (
            slot for slot in undecided if slot not in self._seen_ahead and slot[0] not in comparison.libraries
        )
        due = [slot for slot in ours if self._is_read(slot, code) or self._is_assigned(slot, reach)]
        self._seen_ahead.update(due)
        paths = (path for slot in due for path in comparison.differences(slot))
        if self._merge:
            self._merge.undo(filter(partial(is_workers_to_set, code), paths), partial(empty_value, code))

    def _is_assigned(self, slot: Slot, reach: Reach) -> bool:
        return slot[0] in self._comparison.module_names and reach.assigns(*self._comparison.owner_of(slot))

    def _is_read(self, slot: Slot, code: WorkersCode) -> bool:
        comparison, reach = self._comparison, code.reach
        if library := comparison.libraries.get(slot[0]):
            return code.uses(library.settings[slot[1]])
        value = comparison.objects.get(node_of(comparison.rows[slot[0]][3].get(slot[1])) or 0, MISSING)
        return reach.covers(*comparison.owner_of(slot)) or id(value) in reach.objects

    def _keep_own(
        self, merge: Merge, paths: dict[Slot, list[Path]], settings: list[Slot], code: WorkersCode
    ) -> set[Path]:
        libraries = self._comparison.libraries
        every = [path for slot in paths for path in (*paths[slot], *merge.new_fields.pop(slot, ()))]
        unmade = [path for path in self._unmade if merge.has_placeholder_at(path) and code.can_make(path)]
        inherited = [libraries[node].settings[name] for node, name in settings]
        own, numbers = stays_own(every, code, merge.incomplete, inherited, by_name=self._by_name)
        merge.undo(own + unmade, partial(empty_value, code))
        for path in numbers:
            reason = "it is the number of a descriptor, which is open only in the parent"
            merge.put(path[-1][0], {path[-1][1]: merge.placeholder(path[0], "builtins.descriptor", reason)})
        self._unmade = [path for path in (*self._unmade, *every) if merge.has_placeholder_at(path)]
        return set(own)

    def _decide_setting(self, slot: Slot, code: WorkersCode) -> None:
        """Warns of a setting, or leaves it to the worker's code that sets it."""
        merge, setting = self._merge, self._comparison.libraries[slot[0]].settings[slot[1]]
        stays = self._comparison.stays_behind(slot)
        if not code.sets(setting):
            is_whole = not (merge and node_of(merge.rows[slot[0]][3].get(slot[1])) in merge.incomplete)
            findings.warn_of_setting(
                slot, setting, code, fix=bool(merge) and not stays, is_whole=is_whole and not stays
            )
        elif merge and self._by_name and not stays:
            merge.undo(self._comparison.differences(slot), partial(empty_value, code))
            merge.put(slot[0], {slot[1]: self._comparison.own_parts[slot[0]].get(slot[1], MISSING)})
