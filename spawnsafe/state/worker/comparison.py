"""Matches the worker's objects to the parent's rows, by their path from a module, and finds what differs."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from types import BuiltinFunctionType, CellType, FunctionType

from spawnsafe.program import tokens
from spawnsafe.program.modules import is_program_class, is_program_module, library_name
from spawnsafe.program.namespaces import LAZY_IMPORT, find
from spawnsafe.program.ownership import defining_class, is_installed_module
from spawnsafe.state import table
from spawnsafe.state.forms.builtin import CONTAINERS, CONTENT, layout
from spawnsafe.state.forms.fields import field_names
from spawnsafe.state.outside.library import Library
from spawnsafe.state.outside.setting import CALLED
from spawnsafe.state.table import FORMS, NAMESPACE
from spawnsafe.system import collector, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from spawnsafe.state.forms.builtin import Parts
    from spawnsafe.state.table import Slot, Table

    Path = tuple[tuple[int, Any], ...]  # from a slot down to a part: each row, and the key in it

MISSING: Any = object()
ORDER = (..., ...)  # the key of a dict's order, where nothing else differs


def is_same_atom(parents: Any, own: Any) -> bool:
    if type(parents) is not type(own):
        return False
    if type(own) is tuple:
        return len(parents) == len(own) and all(map(is_same_atom, parents, own))
    return parents.hex() == own.hex() if type(own) is float else parents == own


def is_unpatched(obj: Any, module: str, qualified: str) -> bool:
    """Whether this is the library's own function or class of that name."""
    if type(obj) is FunctionType:
        return (obj.__globals__.get("__name__"), obj.__qualname__) == (module, qualified)
    is_definition = issubclass(type(obj), (type, BuiltinFunctionType))
    return is_definition and (obj.__module__, obj.__qualname__) == (module, qualified)


def _is_plain_function(name: tuple, own: Any) -> bool:
    is_bare = type(own) is FunctionType and not (own.__dict__ or own.__defaults__)
    return is_bare and name == (own.__module__, own.__qualname__, own.__code__.co_firstlineno)


def _is_named(name: tuple, own: Any) -> bool:
    module, qualified, check = name
    if check == table.UNPATCHED:
        return is_unpatched(own, module, qualified)
    found = find(module, qualified)
    if check and module in sys.modules and layout(type(found))[0] != check:
        return True  # the library makes it on demand, so this process will have another
    return own is found and found is not None


class Comparison:
    def __init__(self, rows: Table, *, fix: bool, by_name: bool) -> None:
        self.table, self.rows, self._fix, self.by_name = rows, rows.rows, fix, by_name
        self.objects: dict[int, Any] = {}  # for each row, the worker's object
        self.own_parts: dict[int, Parts] = {}  # as they were when they were compared
        self.differing: defaultdict[int, list] = defaultdict(list)  # the keys under which a row differs
        self.below: defaultdict[int, list] = defaultdict(list)  # and those that lead to such a row
        self.stale: set[int] = set()
        self.uncompared: dict[int, Path] = {}  # the worker's own random generators and opaque objects
        self.finalized: list[object] = []  # the program's objects that have a `__del__`
        self.libraries: dict[int, Library] = {}
        self.module_names: dict[int, str] = {}  # of the modules that have been compared
        self._taken: dict[int, int] = {}
        self._librarys_cells: set[int] = set()
        self._offers: deque[tuple[int, Any]] = deque()

    def owner_of(self, slot: Slot) -> tuple[Any, str]:
        """The slot as code knows it: a module's name or a class, and the name in it."""
        return self.module_names.get(slot[0]) or self.objects[slot[0]], slot[1]

    def label(self, slot: Slot) -> str:
        owner = self.module_names.get(slot[0]) or self.rows[slot[0]][2][1]
        if slot[0] in self.libraries and slot[1].startswith(CALLED):
            return f"{owner.partition('.')[0]}: {CALLED}{self.libraries[slot[0]].settings[slot[1]].set_by[0]}"
        if slot[0] in self.libraries:
            return owner + slot[1] if slot[1][0] == "." else f"{owner}: {slot[1].strip()}"
        return slot[1] if owner == "__main__" else f"{owner}.{slot[1]}"

    def stays_behind(self, slot: Slot) -> bool:
        """Whether this setting is left as the worker has it, and only warned of.

        So it is for all that a setter has stored if any of it cannot move, as the default may serve as well.
        """
        settings, parts = self.libraries[slot[0]].settings, self.rows[slot[0]][3]
        setters = set(settings[slot[1]].setters)
        stored = [parts[key] for key in parts if not setters.isdisjoint(settings[key].setters)]
        forms = {self.rows[node][0] for node in table.reachable(self.rows, self.table.notes, stored)}
        return not settings[slot[1]].write or any(form >= table.DEVICE for form in forms - {table.HANDLE})

    @collector.paused()
    def compare(self, modules: list[str], slots: Iterable[Slot] = ()) -> list[Slot]:
        """Goes through these modules and slots, and returns the slots that differ anywhere inside."""
        self._edges: list[tuple[int, Any, int, Any]] = []
        self._found: defaultdict[int, list] = defaultdict(list)
        self._named: dict[tuple, object] = {}  # the names that have been looked up
        for name in modules:
            node = self.table.modules[name]
            module: Any = sys.modules[name]
            self.module_names[node] = name
            if name in self.table.libraries:
                module = self.libraries[node] = Library(name, self.rows[node][3])
            self._accept(node, module, *self._scan(node, FORMS[NAMESPACE].parts(module)))
        for node, name in slots:
            self.differing[node] = [key for key in self.differing[node] if key != name]
            own = self.own_parts[node]  # the other names keep their values from the import
            own.pop(name, None)
            own |= {
                key: each for key, each in FORMS[NAMESPACE].parts(self.objects[node]).items() if key == name
            }
            self._accept(node, self.objects[node], *self._scan(node, own, only=name))
        self._pair_all()
        holders = defaultdict(list)
        for node, key, child, own in self._edges:
            if own is MISSING or self.objects.get(child, MISSING) is not own:
                self._note(node, [key])
            else:
                holders[child].append((node, key))
        self._note_uncompared(holders)
        return self._spread(holders)

    def _note_uncompared(self, holders: dict[int, list]) -> None:
        for node in filter(self._may_lack_changes, holders):
            path = [holders[node][0]]
            while self.rows[path[0][0]][0] != NAMESPACE and path[0][0] in holders and len(path) < 20:
                path.insert(0, holders[path[0][0]][0])
            if self.rows[path[0][0]][0] == NAMESPACE:
                self.uncompared[node] = tuple(path)

    def _may_lack_changes(self, node: int) -> bool:
        """Whether the worker keeps its own, although the parent's may be in another state."""
        form, name, _, parts = self.rows[node]
        if form == table.RANDOM or name == "mmap.mmap" or self.table.places.get(node) == {}:
            return True
        if not self.table.options.get(node):
            return False
        from spawnsafe.state.forms.destinations import describe, differ, unsent

        own = self.objects[node]
        return differ(
            unsent(own, parts) if form == table.PARTIAL else describe(own)[1], self.table.options[node]
        )

    def release(self, kept: Iterable[int]) -> None:
        """Lets go of the objects that did not differ, so that the worker's code can still free them."""
        needed = {
            *self.differing,
            *self.below,
            *kept,
            *self.uncompared,
            *(n for path in self.uncompared.values() for n, _ in path),
        }
        for node in list(self.objects):
            if self.rows[node][0] == NAMESPACE:
                keys = {*self.differing.get(node, ()), *(key for key, _ in self.below.get(node, ()))}
                self.own_parts[node] = {k: v for k, v in self.own_parts.get(node, {}).items() if k in keys}
            elif node not in needed:
                self._taken.pop(id(self.objects.pop(node)), None)
                self.own_parts.pop(node, None)
        self._edges, self._named = [], {}

    def _pair_all(self) -> None:
        """Matches first the objects that agree, so that `CURRENT = PROFILES["b"]` does not take "a" for
        "b".
        """
        doubtful: list[tuple] = []
        while self._offers or doubtful:
            while self._offers:
                node, own = self._offers.popleft()
                if self._is_free(node, own) and (scan := self._read(node, own)):
                    if scan[1] and node not in self.objects and self.rows[node][0] != NAMESPACE:
                        doubtful.append((len(scan[1]) / (1 + len(self.rows[node][3])), node, own, scan))
                        doubtful_is_sorted = False
                    else:
                        self._accept(node, own, *scan)
            if doubtful:
                if not doubtful_is_sorted and len(doubtful) < 1000:
                    doubtful.sort(key=lambda each: -each[0])
                doubtful_is_sorted = True
                _, node, own, scan = doubtful.pop()
                if self._is_free(node, own) and not self._is_libraries(node, own):
                    self._accept(node, own, *scan)

    def _is_libraries(self, node: int, own: object) -> bool:
        """Updating an object that only a library has in the parent would change it for everyone."""
        is_open = self.rows[node][0] in (table.OBJECT, table.RECORDS, table.BUFFER) or (
            self.rows[node][0] == table.RECIPE and FORMS[table.RECIPE].is_in_place(own)
        )
        return (
            settings.fix
            and is_open
            and node not in self.table.shared_with_library
            and not is_program_class(type(own))
            and bool(library_name(own))
        )

    def _is_free(self, node: int, own: object) -> bool:
        is_open = node not in self.own_parts and self.objects.get(node, own) is own
        return is_open and self._taken.get(id(own), node) == node

    def _read(self, node: int, own: Any) -> tuple | None:
        form, name, head, parts = self.rows[node]
        if form >= table.HANDLE:
            return None
        if layout(type(own))[0] != name and not (form == table.ADDRESS and type(own) is int):
            return None
        try:
            if form == NAMESPACE:
                if head[1] != own.__qualname__ or self.table.notes[node][4] != field_names(own):
                    return None
            elif form == table.RANDOM or (form == table.CHANNEL and FORMS[form].is_in_use()):  # type: ignore[attr-defined]
                return {}, [], []
            elif form == table.DEVICE and self._has_chosen_device(node, own):
                return {}, [], []
            elif FORMS[form].head(own) != head or self._leads_elsewhere(node, own):
                return None
            is_librarys_class = form != NAMESPACE and name[:9] != "builtins."
            if is_librarys_class and node not in self.table.in_settings and self._is_libraries(node, own):
                return None
            own_parts = FORMS[form].parts(own)
        except Exception:
            return None
        if form == table.PARTIAL:
            own_parts = {key: each for key, each in own_parts.items() if key in parts}
        return self._scan(node, own_parts)

    def _has_chosen_device(self, node: int, own: Any) -> bool:
        """Whether a worker that was asked for by name keeps this tensor. Its values may still arrive."""
        device, _, shape, _ = self.rows[node][2]
        is_sent = node in self.table.with_payload
        return self.by_name and (not is_sent or (str(own.device) != device and own.shape == shape))

    def _leads_elsewhere(self, node: int, own: object) -> bool:
        if not self.table.places.get(node):
            return False
        from spawnsafe.state.forms.destinations import describe, differ

        return differ(describe(own)[0], self.table.places[node])

    def _scan(self, node: int, own_parts: Parts, only: str | None = None) -> tuple:
        """The own parts, the keys under which they plainly differ, and the pairs to be matched next."""
        form, _, _, parts = self.rows[node]
        if only is not None:
            parts = {only: parts[only]}
        differing, pairs = [], []
        for key, reference in parts.items():
            own = own_parts.get(key, MISSING)
            if reference is own:
                continue
            if type(reference) is not tuple:
                same = reference is ... or is_same_atom(reference, own)
            elif len(reference) == 1:
                pairs.append((node, key, reference[0], own))
                continue
            elif len(reference) == 2:
                same = is_same_atom(reference[1], own)
            elif type(reference[2]) is int:
                same = _is_plain_function(reference, own) or type(own) is LAZY_IMPORT
            elif same := self._named.get(reference, reference) is own or _is_named(reference, own):
                self._named[reference] = own
            else:
                same = type(own) is LAZY_IMPORT
            if not same and not self._is_alike(node, key, own):
                differing.append(key)
        if only is None and list(parts) != list(own_parts):
            if parts.keys() != own_parts.keys():
                differing += [key for key in own_parts if key not in parts]
            elif form == table.OBJECT and not differing:
                differing.append(ORDER)
        if form == NAMESPACE and (note := self.table.notes.get(node)) and note[1]:
            differing = [key for key in differing if key not in note[1]]
            pairs = [pair for pair in pairs if pair[1] not in note[1]]
        return own_parts, differing, pairs

    def _is_alike(self, node: int, key: Any, own: Any) -> bool:
        if key != CONTENT or own is MISSING:
            return type(own) is str and "__mp_main__" in own and self._is_own_name(node, key, own)
        form = FORMS[self.rows[node][0]]
        if self._fix:
            return form.holds(own, self.table.content(node))
        return form.checksum(own) == self.table.contents[node]

    def _is_own_name(self, node: int, key: Any, own: str) -> bool:
        """Whether a library finds one of the script's definitions by this name, in a table that stays."""
        form, type_name, _, parts = self.rows[node]
        if key == "__module__":
            return own == "__mp_main__"
        is_librarys = form == table.RECIPE and is_installed_module(type_name.partition(".")[0])
        name = own.replace("__mp_main__", "__main__")
        if node in self._librarys_cells:
            is_librarys = not any((name,) in row[3] for row in self.rows.values())
        return is_librarys and is_same_atom(parts[key], name)

    def _accept(self, node: int, own: object, own_parts: Parts, differing: list, pairs: list) -> None:
        self.objects[node], self.own_parts[node], self._taken[id(own)] = own, own_parts, node
        if differing:
            self._note(node, differing)
        if pairs:
            if (
                type(own) is FunctionType
                and own.__closure__
                and not is_program_module(own.__globals__.get("__name__"))
            ):
                self._librarys_cells.update(pair[2] for pair in pairs if type(pair[3]) is CellType)
            self._edges += pairs
            self._offers += [(child, each) for _, _, child, each in pairs if each is not MISSING]
        if (
            self.rows[node][0] == table.OBJECT
            and self._fix
            and type(own) not in CONTAINERS
            and defining_class(type(own), "__del__")
            and is_program_class(type(own))
        ):
            self.finalized.append(own)
        note = self.table.notes.get(node)
        if token := note[0] if type(note) is tuple else type(note) is bytes and note:
            tokens.remember(own, token, received=False)  # so that the payload finds it too

    def _note(self, node: int, keys: list) -> None:
        self.differing[node] += keys
        self._found[node] += keys

    def _spread(self, holders: dict[int, list]) -> list[Slot]:
        """Marks all that holds a difference, up to the slots."""
        slots: dict[Slot, None] = {}
        pending = [*self._found, *(self.stale.intersection(holders) - self._found.keys())]
        seen = set(pending)
        for node in pending:
            if self.rows[node][0] == NAMESPACE:
                slots.update(((node, key), None) for key in self._found[node])
                continue
            self.stale.add(node)
            for holder, key in holders.get(node, ()):
                self.below[holder].append((key, node))
                if self.rows[holder][0] == NAMESPACE:
                    slots[holder, key] = None
                elif holder not in seen:
                    seen.add(holder)
                    pending.append(holder)
        return list(slots)

    def forget(self, slot: Slot) -> None:
        """So that the slot is compared again, as an import may have changed the worker's side of it."""
        for node in [path[-1][0] for path in self._descend(slot) if len(path) > 1]:
            if node in self.stale:
                self.stale.remove(node)
                self._taken.pop(id(self.objects.pop(node)), None)
                for known in (self.own_parts, self.differing, self.below):
                    known.pop(node, None)
        self.below[slot[0]] = [edge for edge in self.below[slot[0]] if edge[0] != slot[1]]

    def _descend(self, slot: Slot) -> Iterator[Path]:
        """The path to each row under the slot that holds a difference. Its last key is left open."""
        paths: list[Path] = [(slot,)]
        seen = set()
        for path in paths:
            yield path
            node, key = path[-1]
            for step, child in self.below.get(node, ()):
                if child not in seen and (len(path) > 1 or step == key):
                    seen.add(child)
                    paths.append((*path[:-1][:20], (node, step), (child, None)))

    def differences(self, slot: Slot) -> Iterator[Path]:
        for *above, (node, key) in self._descend(slot):
            keys = self.differing.get(node, ())
            yield from ((*above, (node, each)) for each in keys if above or each == key)
