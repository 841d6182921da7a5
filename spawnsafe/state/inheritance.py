"""A worker's side of inheriting: when each module is compared, and what happens as its code arrives.

A module is compared as soon as the worker has imported it. What differs is merged at once, unless it
needs an import, a handle from the payload or a value that the parent has withheld. Then it waits for
code that names it. Arriving code also decides what stays the worker's own, and what is warned of.
"""

from __future__ import annotations

import importlib
import sys
import time
import warnings
from _thread import RLock
from contextlib import nullcontext
from types import CodeType, FunctionType

from spawnsafe.program.namespaces import canonical, find, functions_in, globals_of, stand_in
from spawnsafe.program.ownership import is_users_file
from spawnsafe.state import table
from spawnsafe.state.outside import failures
from spawnsafe.state.outside.installed import NEEDED_FOR_IMPORTS
from spawnsafe.state.parent import snapshots
from spawnsafe.state.table import Table, node_of
from spawnsafe.state.worker.comparison import MISSING, Comparison
from spawnsafe.system import collector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable
    from typing import Any

    from spawnsafe.program.reach import Reach
    from spawnsafe.state.decisions.decisions import Decisions
    from spawnsafe.state.table import Slot
    from spawnsafe.state.worker.merge import Merge
    from spawnsafe.system.anonymous import AnonymousFile

_MOST_DEFINITIONS = 10_000
_PATIENCE = 20  # seconds, for a table that a parent in explain mode writes once its worker exists


class Inheritance:
    """What this worker has from one snapshot."""

    def __init__(
        self, file: AnonymousFile, elsewhere: set[str], *, fix: bool, inherit: bool, by_name: bool
    ) -> None:
        self.table = Table(file)
        self.comparison = Comparison(self.table, fix=fix, by_name=by_name)
        self.fix, self.inherit, self.by_name = fix, inherit, by_name
        self._elsewhere = elsewhere  # modules that a nearer ancestor has a say in
        self.changed: list[Slot] = []
        self._merge: Merge | None = None
        self._waiting: dict[Slot, Any] = {}  # each with the worker's own value
        self._undecided: dict[Slot, None] = {}
        self._decisions: Decisions | None = None
        self._settings: list[Slot] = []  # those that differ
        self._compared: set[str] = set()
        self._script_names: set[str] | None = None
        self._arrived: dict[int, tuple[object, bool]] = {}  # each with whether it came in a message
        self._bytecode: set[object] = set()
        self._named: set[tuple[str, str]] = set()
        self._reaches: dict[bool, Reach] = {}
        self._unreached: dict[bool, list[Slot]] = {}  # what has been merged since each was brought up to date
        self._has_payload = self._is_fetching = False
        self._plain: Collection[int] = ()
        self._lock: Any = RLock()
        deadline = time.monotonic() + _PATIENCE
        while not self.table.refresh() and time.monotonic() < deadline:
            time.sleep(0.0005)
        failures.parents_sizes.update(self.table.library_sizes)
        snapshots.deleted.update(self.table.deleted)

    @property
    def merge(self) -> Merge:
        if self._merge is None:
            from spawnsafe.state.worker.merge import Merge

            self._merge = Merge(self.comparison, keep_own=not self.inherit)
        return self._merge

    def is_awaited(self, module: str) -> bool:
        return module not in self._compared

    def has_loaded_by_path(self, module: str) -> bool:
        return module in self.table.modules and not self.table.rows[self.table.modules[module]][2]

    @property
    def awaits_imports(self) -> bool:
        return len(self._compared) < len(self.table.modules)

    def handles(self) -> dict[int, object]:
        """Those that this worker was given, to pass on with the snapshot."""
        return {
            node: obj
            for node, obj in self.comparison.objects.items()
            if self.table.rows[node][0] == table.HANDLE
        }

    def import_what_imports_need(self) -> None:
        for name in NEEDED_FOR_IMPORTS if self.fix else ():
            if name in self.table.libraries:
                importlib.import_module(name)

    def update(self, finished: str = "") -> None:
        """Compares, and in fix mode merges, the modules that have been imported since the last time."""
        with self._lock:
            ready = [
                n
                for n in self.table.modules
                if n not in self._compared and (n == finished or _is_imported(n))
            ]
            if not ready:
                return
            self._compared.update(ready)
            if self._elsewhere:  # only to know their objects, which have newer values
                self.comparison.compare([name for name in ready if name in self._elsewhere])
                self.comparison.stale.clear()
            self._settle(self.comparison.compare([name for name in ready if name not in self._elsewhere]))
            for library in self.comparison.libraries.values():
                library.note_import()
            if self.fix and self.inherit and not self.by_name and self.comparison.finalized:
                from spawnsafe.repair.finalizers import skip_del

                skip_del(self.comparison.finalized)
            self.comparison.finalized = []
            if self._has_payload and not self._is_fetching:
                self._catch_up()

    def has_changed_for(self, call: tuple) -> bool:
        """Whether an exit handler would act for the parent. Where spawn is asked for by name, few do."""
        if not self.by_name or not self.changed:
            return not self.by_name
        from spawnsafe.program.reach import Reach

        reach, comparison = Reach(every_method=True).add([call]), self.comparison
        held = {id(each) for part in call for each in (part, getattr(part, "__self__", None))}
        is_updated = any(id(comparison.objects[node]) in held for node in self.merge.updated)
        return is_updated or any(reach.covers(*comparison.owner_of(slot)) for slot in self.changed)

    def _settle(self, slots: list[Slot]) -> None:
        for each in self._reaches:
            self._unreached.setdefault(each, []).extend(slots)
        for slot in slots:
            own = self.comparison.own_parts[slot[0]].get(slot[1], MISSING)
            if own is not MISSING and not self.inherit:
                continue
            if self.fix and not self._apply(slot, own):
                self._waiting[slot] = own
            else:
                (self._settings if slot[0] in self.comparison.libraries else self.changed).append(slot)
                self._note_setting(slot)
                if self._could_be_read(slot):
                    self._undecided[slot] = None

    def _note_setting(self, slot: Slot) -> None:
        if not self.fix and (library := self.comparison.libraries.get(slot[0])):
            failures.differing[library.module.partition(".")[0]] = library.settings[slot[1]]

    def _apply(self, slot: Slot, own: object) -> bool:
        rows = self.table.rows
        reference = rows[slot[0]][3].get(slot[1], MISSING)
        if reference is MISSING and self._is_workers_alone(slot, own):
            return True
        node = node_of(reference) or 0
        form = rows[node][0] if node and node not in self.comparison.objects else None
        is_unused = (
            own is MISSING and slot[0] in self.comparison.module_names and not self._could_be_read(slot)
        )
        if form == table.UNSEEN and is_unused:
            return True
        modules, has_handle = self.merge.needs(slot)
        if slot[0] in self.comparison.libraries:  # no code names a setting, and no placeholder stands for one
            if self.comparison.stays_behind(slot):
                return True
            if modules or (has_handle and not self._has_payload):
                return False
            self.merge.apply(slot)
            return True
        is_withheld = form == table.WITHHELD and node not in self.table.notes
        if not (modules or is_withheld or (has_handle and not self._has_payload)):
            self.merge.apply(slot)
            return True
        if self._has_payload and not is_unused and not slot[1].startswith("__"):
            reason = (
                "it is large, or one end of a pipe" if is_withheld else f"it needs {min(modules)} imported"
            )
            reason += ", and the code that the worker was sent does not name it"
            self.merge.put(
                slot[0],
                {slot[1]: self.merge.placeholder(slot, rows[node][1] if node else "builtins.value", reason)},
            )
        return False

    def _is_workers_alone(self, slot: Slot, own: object) -> bool:
        """A submodule that only the worker imports, or a global that code could not have read under fork."""
        from spawnsafe.program.bytecode import usage_of

        module = self.comparison.module_names.get(slot[0])
        functions = functions_in(globals_of(module)) if module and slot[1] not in self.table.deleted else ()
        return issubclass(type(own), type(sys)) or any(
            slot[1] in usage_of(f.__code__).reads for f in functions
        )

    def _could_be_read(self, slot: Slot) -> bool:
        """A quick test, as most of what differs is the variables under the script's main guard."""
        if library := self.comparison.libraries.get(slot[0]):
            return library.settings[slot[1]].changes_results or self.by_name
        may_be_task = type(self.comparison.own_parts[slot[0]].get(slot[1])) is FunctionType
        if may_be_task or self.comparison.module_names.get(slot[0]) != "__main__":
            return True
        if self._script_names is None:
            from spawnsafe.program.bytecode import usage_of

            script = globals_of("__main__").get("__file__")
            codes = [row[2] for row in self.table.rows.values() if row[0] == table.FUNCTION]
            mine = [code for code in codes if not script or _tail(code.co_filename) == _tail(script)]
            self._script_names = set().union(*(usage_of(code).names for code in mine))
        return not self._script_names.isdisjoint((slot[1], "globals", "eval", "exec", "modules"))

    def _catch_up(self) -> None:
        self._retry(list(self._waiting))
        self._fetch()
        self._decide()

    def _retry(self, slots: list[Slot]) -> None:
        if slots := [slot for slot in slots if slot in self._waiting]:
            self._withdraw_placeholders(slots)
            for slot in slots:
                del self._waiting[slot]
                self.comparison.forget(slot)
            self._settle(self.comparison.compare([], slots))

    def _withdraw_placeholders(self, slots: Iterable[Slot]) -> None:
        """Those that the worker's code has replaced meanwhile are the worker's."""
        for slot in (slot for slot in slots if slot[0] not in self.comparison.libraries):
            current = (
                table.FORMS[table.NAMESPACE].parts(self.comparison.objects[slot[0]]).get(slot[1], MISSING)
            )
            if type(current).__name__ == "Placeholder":
                self.merge.put(slot[0], {slot[1]: self._waiting[slot]})

    def while_importing(self, run: Callable[[Callable[[], bool]], None]) -> None:
        """Runs a late import, and drops what it does to other modules: the parent's values have that
        already.

        `run` may call its argument, to find the containers as a fresh import would.
        """
        with self._lock:
            merge = self._merge
            self._withdraw_placeholders(self._waiting)
            containers = (
                [node for node in merge.updated if self.table.rows[node][0] != table.BUFFER] if merge else []
            )
            saved = {
                node: table.FORMS[self.table.rows[node][0]].parts(self.comparison.objects[node])
                for node in containers
            }
            slots = {
                slot: vars(self.comparison.objects[slot[0]]).get(slot[1], MISSING)
                for slot in self.changed
                if merge
            }

        def step_back() -> bool:
            for node in containers:
                self.merge.restore(node, self.comparison.own_parts[node])
            return bool(containers)

        try:
            with warnings.catch_warnings() if self.fix else nullcontext():
                if self.fix:  # the parent has had them, perhaps before it made them errors
                    warnings.simplefilter("ignore")
                run(step_back)
        finally:
            for node, parts in saved.items():
                self.merge.restore(node, parts)
            for (node, name), value in slots.items():
                if not issubclass(type(value), type(sys)):
                    self.merge.put(node, {name: value})

    def receive_payload(self, process: object, arrived: dict[int, Any], plain: Collection[int]) -> None:
        """`plain` has the ids of containers in the payload that hold no code but what has been met."""
        with self._lock:
            self._plain = plain
            self.update()
            if arrived:
                self.merge.adopt(arrived)
            self._has_payload = True
            self._arrived[id(process)] = process, False
            self._catch_up()
            self._plain = ()  # from now on the worker may change them
            if not self.fix or self.table.modules.keys() <= self._compared | self.table.libraries:
                self._release()

    def _release(self) -> None:
        """Lets the worker's code free what no later step needs, and so run its finalizer."""
        waiting = [self.table.rows[node][3].get(name) for node, name in self._waiting]
        kept = {*self.table.in_settings, *table.reachable(self.table.rows, self.table.notes, waiting)}
        self.comparison.release(kept.union(self._merge.new_objects() if self._merge else ()))
        self._reaches.clear()

    def leave_to(self, call: tuple) -> None:
        """Undoes what this call writes, as the worker is about to make it too."""
        from spawnsafe.program.reach import Reach
        from spawnsafe.state.decisions.decisions import Decisions

        with self._lock:
            reach = Reach(every_method=False).add(call)
            self._undecided.update(dict.fromkeys(self._settings))
            Decisions(self.comparison, self.merge, by_name=True).decide(self._undecided, reach, [])

    def meet_name(self, module: str, qualified: str) -> None:
        """An unpickler is about to look up this name."""
        if (
            canonical(module) in self.table.modules
            and module not in self.table.libraries
            and not self._lock._is_owned()
        ):
            self._named.add((canonical(module), qualified.partition(".")[0]))
            with self._lock:
                self._fetch()
            self.meet(find(module, qualified))

    def meet(self, code: object) -> None:
        """A function, a class or the bytecode of a function is being loaded."""
        if type(code) is CodeType and not is_users_file(code.co_filename):
            return
        if (
            id(code) not in self._arrived
            and len(self._arrived) < _MOST_DEFINITIONS
            and not self._lock._is_owned()
        ):
            with self._lock:
                if type(code) is not CodeType or code not in self._bytecode:
                    self._bytecode.update([code] if type(code) is CodeType else [])
                    self._arrived[id(code)] = code, self._has_payload
                    if any(name in sys.modules for name in self.table.modules.keys() - self._compared):
                        self.update()  # code that came by value has brought a stand-in for its module
                    self._fetch()
                    if self._has_payload:
                        self._decide()
                    elif self.fix and self.by_name and self._undecided:
                        self._decisions_so_far().decide_ahead(
                            self._undecided, self._reach(every_method=False)
                        )

    @collector.paused()
    def _reach(self, *, every_method: bool) -> Reach:
        from spawnsafe.program.reach import Reach

        reach = self._reaches.setdefault(every_method, Reach(every_method=every_method))
        if (slots := self._unreached.pop(every_method, None)) is not None:
            reach.update(self.comparison.owner_of(s) for s in slots if s[0] not in self.comparison.libraries)
        for code, whole in self._arrived.values():
            if type(code) is CodeType:
                names = (globals_of(name) for name in self._compared - self.table.libraries)
                reach.read_code(
                    code,
                    next(
                        (n for n in names if _tail(n.get("__file__") or "") == _tail(code.co_filename)),
                        globals_of("__main__"),
                    ),
                )
            if id(code) not in reach.objects:
                reach.add([code], whole=whole, skip=self._plain)
        return reach

    def _fetch(self) -> None:
        """Brings in the waiting values that the code names, and then those that their code names."""
        tried: set[Slot] = set()
        while self._waiting:
            reach, owner_of = self._reach(every_method=True), self.comparison.owner_of
            due = [
                s
                for s in self._waiting.keys() - tried
                if s[0] in self.comparison.libraries
                or reach.covers(*owner_of(s))
                or owner_of(s) in self._named
            ]
            if not due:
                return
            tried.update(due)
            known = len(self._compared)
            self.table.refresh()
            for slot in due:
                while slot in self._waiting and (modules := self.merge.needs(slot)[0] - tried):
                    tried.update(modules)  # type: ignore[arg-type]
                    for module in sorted(modules):
                        self._import(module)
            self._retry(list(self._waiting) if len(self._compared) > known else due)

    def _import(self, module: str) -> None:
        if self.has_loaded_by_path(module):
            stand_in(module, None)  # all of it comes from the table
            self.update()
            return
        was_fetching, self._is_fetching = self._is_fetching, True  # the rest waits for all of the imports
        try:
            importlib.import_module(module)
        except ImportError:
            return  # its values stay placeholders, which say so
        finally:
            self._is_fetching = was_fetching

    def _decide(self) -> None:
        is_open = self._decisions.is_open if self._decisions else self.table.has_other_seed()
        if is_open or self._undecided or self.comparison.uncompared:
            self._decisions_so_far().decide(self._undecided, self._reach(every_method=False), self._settings)

    def _decisions_so_far(self) -> Decisions:
        if self._decisions is None:
            from spawnsafe.state.decisions.decisions import Decisions

            self._decisions = Decisions(
                self.comparison, self.merge if self.fix else None, by_name=self.by_name
            )
        return self._decisions


def _tail(filename: str) -> str:
    """Parent and worker may spell the script's folder differently."""
    return filename.replace("\\", "/").rpartition("/")[2]


def _is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None or type(module).__name__ == "_LazyModule":
        return False
    return name == "__main__" or not getattr(vars(module).get("__spec__"), "_initializing", False)
