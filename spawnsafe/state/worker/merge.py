"""Gives the worker's objects the parent's values, in place, and makes those that the worker lacks."""

from __future__ import annotations

import abc
import pickle
import sys
from collections import defaultdict
from functools import cache
from importlib import import_module
from types import CodeType, FunctionType

from spawnsafe.kinds.kind import Unmovable
from spawnsafe.kinds.placeholder import Placeholder
from spawnsafe.program import namespaces, tokens
from spawnsafe.program.classes import empty_class
from spawnsafe.program.ownership import ATOMS, module_vars, own_attributes
from spawnsafe.repair.finalizers import skip_del
from spawnsafe.state import table
from spawnsafe.state.forms.builtin import CONTENT, is_cached_property, is_fixed, layout
from spawnsafe.state.forms.compiled import is_a
from spawnsafe.state.outside.library import originals
from spawnsafe.state.table import FORMS, NAMESPACE, node_of
from spawnsafe.state.worker.comparison import MISSING, Comparison, is_same_atom, is_unpatched

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterable, Iterator
    from typing import Any

    from spawnsafe.state.forms.builtin import Parts
    from spawnsafe.state.table import Slot
    from spawnsafe.state.worker.comparison import Path

_MOST_KEPT = 1 << 24  # bytes of a buffer's old contents, in case they have to be put back
_REASONS = {
    table.UNSEEN: "it cannot be moved to another process, or no code names it",
    table.ADDRESS: "it is an address in the parent's memory",
    table.HANDLE: "it can be handed to a process only while that process starts",
    table.UNUSABLE: "it was made in the fork context, or cannot be shared with a spawned process",
    table.WITHHELD: "it is large, or one end of a pipe, and the code that was sent does not name it",
}


class Merge:
    def __init__(self, comparison: Comparison, *, keep_own: bool) -> None:
        """With `keep_own`, only what the worker lacks is made."""
        self.comparison, self.table, self.rows = comparison, comparison.table, comparison.rows
        self.objects, self._keep_own = comparison.objects, keep_own
        self.incomplete: set[int] = set()  # placeholders, and the new objects that hold one
        self.updated: set[int] = set()  # the worker's own objects that have been written to
        self.new_fields: defaultdict[Slot, list[Path]] = defaultdict(list)  # that may not suit this process
        self._slot: Slot = (0, "")  # that is being built, to name it in placeholders
        self._remade: set[int] = set()
        self._undone: set[tuple[int, Any]] = set()
        self._entered: defaultdict[int, int] = defaultdict(int)
        self._constants: dict[Any, Any] = {}  # those that modules name, as code may test with `is`
        self._constants_of: set[str] = set()
        self._modules_seen = 0

    def needs(self, slot: Slot) -> tuple[set[str], bool]:
        """The modules that a slot's value needs and the worker lacks, and whether it needs a handle."""
        modules, has_handle = set[str](), False
        pending, seen = [self.rows[slot[0]][3].get(slot[1])], set()
        if self._is_lazy(slot):
            return modules, False
        if slot[1] == "__bases__" and slot[0] in self.table.notes:
            pending = self.table.notes[slot[0]][2][1:]
        for reference in pending:
            if type(reference) is not tuple or len(reference) == 2:
                continue
            if len(reference) == 3:
                modules.add(reference[0])
            elif (node := reference[0]) not in seen and not self._is_current(node):
                seen.add(node)
                form, _, head, parts = self.rows[node]
                has_handle |= form == table.HANDLE
                if form == NAMESPACE and head[0] in self.table.modules and head[0] not in sys.modules:
                    modules.add(head[0])
                    continue
                note: Any = self.table.notes.get(node)
                pending += [
                    *parts.values(),
                    *(note[2] if form == NAMESPACE else ()),
                ]
        for name in modules:
            if name.startswith("spawnsafe."):  # ours have no effect that could wait
                import_module(name)
        return {name for name in modules if name not in sys.modules}, has_handle

    def _is_lazy(self, slot: Slot) -> bool:
        reference: Any = self.rows[slot[0]][3].get(slot[1])
        if slot[0] in self.comparison.libraries:
            return False
        is_module = type(reference) is tuple and len(reference) == 3 and not reference[1]
        row = self.rows.get(self.table.modules.get(reference[0], 0)) if is_module else None
        return is_module and reference[0] not in sys.modules and (row is None or row[2])

    def _is_current(self, node: int) -> bool:
        return node in self.objects and (self._keep_own or node not in self.comparison.stale)

    def apply(self, slot: Slot) -> None:
        node, name = self._slot = slot
        self._undone.discard(slot)
        reference = self.rows[node][3].get(name, MISSING)
        if len(self.comparison.module_names) > self._modules_seen:
            self._modules_seen = len(self.comparison.module_names)
            self._note_constants(set(self.comparison.module_names.values()) - self.table.libraries)
        if self._is_lazy(slot):
            value: object = namespaces.LazyModule(reference[0])
        elif name == "__bases__" and self.rows[node][0] == NAMESPACE:
            value = self._bases(node)
        else:
            value = MISSING if reference is MISSING else self._resolve(reference)
        self.put(node, {name: value})

    def _bases(self, node: int) -> tuple:
        """They are compared by name, so one that the class already has is kept."""
        own = {layout(base)[0]: base for base in self.objects[node].__bases__}
        wanted = zip(self.rows[node][3]["__bases__"][1], self.table.notes[node][2][1:], strict=True)
        return tuple(own[name] if name in own else self._resolve(reference) for name, reference in wanted)

    def put(self, node: int, changes: Parts) -> None:
        """Sets some parts of an object, or removes those that are MISSING."""
        form, obj = FORMS[self.rows[node][0]], self.objects[node]
        old = changes if form is FORMS[NAMESPACE] else form.parts(obj)
        form.write(obj, {key: each for key, each in (old | changes).items() if each is not MISSING}, old)

    def placeholder(self, slot: Slot, type_name: str, reason: str) -> Any:
        module, _, name = type_name.rpartition(".")
        where = self.comparison.label(slot) if slot[0] else "a global"
        text = f"spawnsafe: this worker used a {name} in {where}, which it did not inherit: {reason}"
        return Placeholder(module, name, f"{text}. Make it in the worker, or pass it as an argument.")

    def _resolve(self, reference: Any) -> Any:
        """Builds with a stack of generators, since a value may be deeper than Python's own stack."""
        stack: list[Generator] = []
        while True:
            if type(reference) is not tuple:
                value = self._atom(reference)
            elif len(reference) > 1:
                value = self._atom(reference[1]) if len(reference) == 2 else self._look_up(*reference)
            elif self._is_current(reference[0]):
                value = self.objects[reference[0]]
            else:
                stack.append(self._build(reference[0]))
                value = None
            while True:
                if not stack:
                    return value
                try:
                    reference = stack[-1].send(value)
                    break
                except StopIteration as finished:
                    stack.pop()
                    value = finished.value

    def _note_constants(self, modules: Iterable[str]) -> None:
        for module in modules:
            if module not in self._constants_of and module in sys.modules:
                self._constants_of.add(module)
                for value in list(namespaces.globals_of(module).values()):
                    if type(value) in ATOMS or (type(value) is tuple and ATOMS.issuperset(map(type, value))):
                        self._constants.setdefault((type(value), value), value)

    def _atom(self, value: Any) -> Any:
        named = self._constants.get((type(value), value), value)
        return named if named is value or is_same_atom(named, value) else value

    def _look_up(self, module: str, qualified: str, check: object) -> Any:
        found = namespaces.find(module, qualified)
        if type(check) is int and not (
            type(found) is FunctionType and found.__code__.co_firstlineno == check
        ):
            found = _define_again(module, qualified, check) or found
        if type(check) is int and type(found) is FunctionType:
            vars(found).clear()  # the parent's holds nothing
            found.__defaults__ = found.__kwdefaults__ = None
        if check == table.UNPATCHED and not is_unpatched(
            found := originals.get((module, qualified), found), module, qualified
        ):
            found = None
        if found is None:
            return self.placeholder(self._slot, "builtins.name", f"this process has no {module}.{qualified}")
        return found

    def _build(self, node: int) -> Generator[Any, Any, Any]:
        form, name, head, references = self.rows[node]
        note = self.table.notes.get(node)
        self._entered[node] += 1
        self._note_constants([name.rpartition(".")[0]])
        try:
            if form == table.HANDLE and type(note) is bytes:  # offered after the start
                self._register(node, pickle.loads(note))
                return self.objects[node]
            if form in _REASONS or self._entered[node] > 3:
                raise Unmovable(note if type(note) is str else _REASONS.get(form, "it is made from itself"))
            if form == NAMESPACE:
                return (yield from self._build_class(node))
            fixed, parts = {}, {}
            for key in filter(is_fixed, references):
                fixed[key] = yield references[key]
            if self._is_current(node):  # by way of a cycle
                return self.objects[node]
            old = self.comparison.own_parts.get(node)
            if old is None or not self._is_reusable(node, fixed):
                obj, old = FORMS[form].make(head, fixed), None
                self._remade.add(node)
                if form == table.FUNCTION:
                    tokens.remember(obj, note, received=True)
            else:
                obj = self.objects[node]
            self._register(node, obj)
            for key, reference in references.items():
                if key == CONTENT:
                    parts[key] = FORMS[form].revive(self.table.content(node))
                elif not is_fixed(key):
                    parts[key] = (yield reference) if type(reference) is tuple else self._atom(reference)
            self._fill(node, obj, parts, old)
            return obj
        except Exception as error:
            self.incomplete.add(node)
            self._register(node, self.placeholder(self._slot, name, _reason(error)))
            return self.objects[node]

    def _is_reusable(self, node: int, fixed: Parts) -> bool:
        form, own = self.rows[node][0], self.comparison.own_parts[node]
        if form == table.RECIPE and (
            ("items",) in own
            or ("pairs",) in own
            or any(is_fixed(key) for key, _ in self.comparison.below[node])
        ):
            return False
        return FORMS[form].is_in_place(self.objects[node]) and all(
            own.get(k, MISSING) is fixed[k] for k in fixed
        )

    def _register(self, node: int, obj: object) -> None:
        if node in self.objects:
            skip_del([self.objects[node]])
        self.objects[node] = obj
        self.comparison.stale.discard(node)
        self._entered.pop(node, None)
        skip_del([obj])

    def _fill(self, node: int, obj: Any, parts: Parts, old: Parts | None) -> None:
        form, _, _, references = self.rows[node]
        lacking = [key for key in references if node_of(references[key]) in self.incomplete]
        for key in [key for key in parts if parts[key] is ...]:
            del parts[key]
        for key in lacking:  # a cache makes it again
            if form == table.CACHE or is_cached_property(obj, key):
                parts.pop(key, None)
        if old is None:
            if form == table.RANDOM or any(key in parts or is_fixed(key) for key in lacking):
                self.incomplete.add(node)
            if form == table.OBJECT:
                self.new_fields[self._slot] += [
                    (self._slot, (node, key))
                    for key, each in parts.items()
                    if key in lacking
                    or (type(each) in (bool, int, str) and type(key) is str and lacking)
                    or (type(each) is int and type(key) is str and each in self.table.descriptors)
                ]
        elif (
            form != table.RECIPE
            and node not in self.comparison.differing
            and all(old.get(key) is parts[key] for key in parts if key != CONTENT)
            and not _has_object_keys(parts)
        ):
            return
        else:
            self.updated.add(node)
            if form == table.BUFFER:
                content = FORMS[form].content(obj)
                is_kept = len(content) <= _MOST_KEPT or self.comparison.by_name  # its code may yet write it
                old[CONTENT] = bytes(content) if is_kept else obj
        FORMS[form].write(obj, parts, old or {})

    def _build_class(self, node: int) -> Generator[Any, Any, Any]:
        _, _, (module, qualified), references = self.rows[node]
        token, _, origin, slots, _ = self.table.notes[node]
        if (cls := tokens.find(token)) is not None:
            self._register(node, cls)
            return cls
        classes = []
        for reference in origin:
            classes.append((yield reference))
        if self._is_current(node):
            return self.objects[node]
        cls = empty_class(classes[0], qualified, tuple(classes[1:]), module, slots)
        self._register(node, cls)
        tokens.remember(cls, token, received=True)
        # Methods first, as an attribute may be a set of the class's own instances.
        for name in sorted(references, key=lambda name: not name.startswith("__")):
            if references[name] is ...:
                value = self.placeholder(
                    self._slot, "builtins.method", "the worker's import has not made its class"
                )
            else:
                value = yield references[name]
            self.put(node, {name: value})
        if issubclass(classes[0], abc.ABCMeta):
            abc.update_abstractmethods(cls)
        return cls

    def adopt(self, arrived: dict[int, Any]) -> None:
        """Points every name at the object that came with the payload, as it is one object in the parent."""
        replaced = []
        storages: dict = {}
        for node, obj in arrived.items():
            has_own = node in self.comparison.own_parts
            if is_a(obj, "spawnsafe.state.parent.device_copies", "Offer") and not (
                has_own and self._keep_own
            ):
                obj, has_own = self._take(node, obj, storages), False
            if self.objects.get(node, MISSING) is obj or (has_own and not self._may_replace(node, obj)):
                continue
            if has_own and self.rows[node][0] == table.OBJECT:
                self._complete(obj, node)
            if node in self.objects:
                replaced.append(node)
            self.objects[node] = obj
            self.comparison.stale.discard(node)
            (self.incomplete.add if type(obj) is Placeholder else self.incomplete.discard)(node)
        if replaced:
            self._point_at(replaced, arrived)

    def _take(self, node: int, offer: Any, storages: dict) -> object:
        try:
            return offer.take(self.objects[node] if node in self.comparison.own_parts else None, storages)
        except Exception as error:
            return self.placeholder((0, ""), self.rows[node][1], _reason(error))

    def _may_replace(self, node: int, obj: object) -> bool:
        is_own = self._keep_own or self.rows[node][0] in (
            table.RANDOM,
            table.UNSEEN,
            table.DEVICE,
            table.IMMOVABLE,
            table.PARTIAL,
        )
        return not is_own and type(obj) is type(self.objects[node])

    def _complete(self, copy: object, node: int) -> None:
        """A copy lacks what its hooks have dropped or what was left behind, which the import had given it."""
        attributes, own = own_attributes(copy), own_attributes(self.objects[node])
        for name in own.keys() & self.comparison.own_parts[node].keys():
            is_gap = attributes.get(name) is None or type(attributes[name]) is Placeholder
            if (
                is_gap
                and self.comparison.own_parts[node][name] is not None
                and type(own[name]) is not Placeholder
            ):
                attributes[name] = own[name]

    def _point_at(self, replaced: list[int], arrived: dict[int, Any]) -> None:
        holders, changes = defaultdict(list), defaultdict(list)
        for holder in self.objects.keys() - arrived.keys() - self.comparison.stale:
            for key, reference in self.rows[holder][3].items():
                if type(reference) is tuple and len(reference) == 1 and (holder, key) not in self._undone:
                    holders[reference[0]].append((holder, key))
        for node in replaced:
            for holder, key in holders[node]:
                if self.rows[holder][0] not in (table.RECIPE, table.CACHE) and not is_fixed(key):
                    changes[holder].append(key)
                elif self.objects.pop(holder, MISSING) is not MISSING:
                    self.comparison.own_parts.pop(holder, None)
                    replaced.append(holder)
        for holder in changes.keys() & self.objects.keys():
            if not (
                self._keep_own and holder in self.comparison.own_parts and self.rows[holder][0] != NAMESPACE
            ):
                self.put(holder, {key: self._resolve(self.rows[holder][3][key]) for key in changes[holder]})

    def undo(self, paths: Iterable[Path], absent: Callable[[Path], object]) -> None:
        """Gives these parts their values from the worker's import. `absent` says what a new object gets."""
        changes: defaultdict[int, Parts] = defaultdict(dict)
        hashed: set[int] = set()  # dicts and sets whose keys may get another hash
        for path in list(self._untouched(paths)):
            self._undone.add(path[-1])
            hashed.update(n for n, key in path[:-1] if key[1:] == (0,) or type(self.objects[n]) is set)
            # What was made anew is undone where the worker's own object hangs.
            at = next(
                (
                    at
                    for at, step in enumerate(path)
                    if step[0] in self._remade and step[0] in self.comparison.own_parts
                ),
                len(path),
            )
            node, key = path[at - 1]
            own = self.comparison.own_parts.get(node)
            changes[node][key] = absent(path) if own is None else own.get(key, MISSING)
            if at < len(path) and (inner := path[-1])[0] in self.updated:  # which holds this one still
                changes[inner[0]][inner[1]] = self.comparison.own_parts[inner[0]].get(inner[1], MISSING)
            if type(key) is tuple and len(key) == 2 and own is None:  # an item's key and value go together
                changes[node] |= dict.fromkeys([(key[0], 0), (key[0], 1)], MISSING)
        for node, parts in changes.items():
            own = self.comparison.own_parts.get(node)
            if own is not None and any(type(key) is tuple and list(map(type, key)) != [str] for key in parts):
                self.restore(node, own)  # positions mean something only together
            else:
                self.put(node, parts)
        for node in hashed:
            self.put(node, {})

    def _untouched(self, paths: Iterable[Path]) -> Iterator[Path]:
        """Without the parts that have been undone before, or that the worker's code has since assigned."""
        parts = cache(lambda node: FORMS[self.rows[node][0]].parts(self.objects[node]))
        for path in paths:
            node, key = path[-1]
            form, _, _, references = self.rows[node]
            if form in (NAMESPACE, table.OBJECT, table.CELL) and node not in self.comparison.libraries:
                current, reference = parts(node).get(key, MISSING), references.get(key, MISSING)
                if path[-1] in self._undone or not self._is_merged_value(current, reference):
                    continue
            yield path

    def _is_merged_value(self, value: object, reference: Any) -> bool:
        if value is MISSING or type(value) is Placeholder:
            return True
        if child := node_of(reference):
            return value is self.objects.get(child, value)
        return type(reference) is tuple or reference is ... or is_same_atom(reference, value)

    def has_placeholder_at(self, path: Path) -> bool:
        node, key = path[-1]
        if (child := node_of(self.rows[node][3].get(key))) not in self.incomplete:
            return False
        return FORMS[self.rows[node][0]].parts(self.objects[node]).get(key) is self.objects.get(
            child, MISSING
        )

    def new_objects(self) -> set[int]:
        """Those that later code may still have a say about."""
        return self.incomplete | {path[-1][0] for paths in self.new_fields.values() for path in paths}

    def restore(self, node: int, parts: Parts) -> None:
        form, obj = FORMS[self.rows[node][0]], self.objects[node]
        form.write(obj, parts, form.parts(obj))


def _reason(error: Exception) -> str:
    """Without a library's message, which may quote the value."""
    return str(error) if isinstance(error, Unmovable) else f"rebuilding it raised {type(error).__name__}"


def _has_object_keys(parts: Parts) -> bool:
    return (0, 0) in parts


def _define_again(module: str, qualified: str, line: int) -> FunctionType | None:
    """The parent's import chose another definition of this function than the worker's has."""
    names = module_vars(sys.modules.get(module))
    try:
        pending = [names["__loader__"].get_code(module)]
    except Exception:
        return None
    for code in pending:
        pending += [each for each in code.co_consts if type(each) is CodeType]
        if (code.co_name, code.co_firstlineno) == (
            qualified.rpartition(".")[2],
            line,
        ) and not code.co_freevars:
            function = FunctionType(code, names)
            function.__qualname__ = qualified
            return function
    return None
