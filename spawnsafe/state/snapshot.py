"""The parent's side: the values of the program's modules at one moment, for the workers that start then."""

from __future__ import annotations

import sys
import threading
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType

from spawnsafe.program import reimport, tokens
from spawnsafe.program.bytecode import may_delete, nested
from spawnsafe.program.classes import own_slots
from spawnsafe.program.modules import is_program_class, is_program_module, program_modules
from spawnsafe.program.namespaces import canonical, find, functions_in, globals_of
from spawnsafe.program.ownership import (
    ATOMS,
    class_attribute,
    class_module,
    class_name,
    frames,
    is_installed_module,
    main_stack,
)
from spawnsafe.program.reach import Reach, code_in
from spawnsafe.state import forms, snapshots, table
from spawnsafe.state.forms import layout
from spawnsafe.state.outside import failures, patches
from spawnsafe.state.outside.library import Library, libraries
from spawnsafe.state.table import FORMS, NAMESPACE, node_of
from spawnsafe.state.walker import SMALL, Costly, Walker, open_descriptors
from spawnsafe.system import settings
from spawnsafe.system.anonymous import AnonymousFile, InlineFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from spawnsafe.state.table import Slot

# Which code may still reach the workers after their start.
NO_CODE, MESSAGES, TASKS = range(3)
_MOST_COMPARED = 20 * SMALL  # of one value, in explain mode
_MOST_COPIED_AHEAD = 1 << 26  # bytes of one buffer that a later task might want

_BRIEF = (bool, float, type(None))


class Snapshot:
    def __init__(self, *, fix: bool) -> None:
        try:
            self.file: Any = AnonymousFile(8)
        except OSError:
            self.file = InlineFile(8)
        self.is_taken = False
        self.with_payload: dict[int, object] = {}  # the handles, and what the payload holds too
        self._fix = fix
        self._withheld: dict[
            Slot, tuple[object, int, Any]
        ] = {}  # each with its owner, and its real reference
        self._met: set[object] = set()
        self._serving = threading.Lock()

    def take(self, code: list[object], later: int, in_payload: Callable[[list[Any]], list[Any]]) -> None:
        """`code` is what the workers start with. `in_payload` picks the objects that they are sent anyway."""
        self.is_taken = True
        record: dict[str, Any] = {"rows": {}}  # a worker that waits for it is never left waiting
        try:
            forms.mapped_ranges.cache_clear()
            walk = _Walk(code, in_payload, fix=self._fix, later=later)
            self._rows, self._blocks, self._notes = walk.walker.rows, walk.walker.blocks, walk.notes
            self._written: set[int] = set()
            self._checksums: dict[int, int] = {}
            self._withheld = walk.withheld
            nodes = self._reachable(list(walk.modules.values())) if walk.withheld else list(self._rows)
            record = self._record(nodes) | {"modules": walk.modules}
            record["libraries"], record["library_sizes"] = walk.libraries, failures.sizes_of_libraries()
            record["shared_with_library"] = walk.walker.shared_with_library
            if self._fix:
                record["hash_of"] = {"spawnsafe": hash("spawnsafe")}
                record["deleted"] = walk.deleted
                record["descriptors"] = open_descriptors()
                self._find_shared(walk.walker, nodes, in_payload)
                for name in walk.modules.keys() - walk.libraries:
                    node = walk.modules[name]
                    snapshots.note_sent(name, self._rows[node][3])
            self._freeze_the_rest()
        finally:
            table.publish(self.file, record)

    def _find_shared(self, walker: Walker, nodes: list[int], in_payload: Callable[[list], list]) -> None:
        objects = [walker.objects[node] for node in nodes if node in walker.objects]
        self.with_payload = {id(obj): obj for obj in in_payload(objects) if not issubclass(type(obj), type)}
        self.with_payload |= {
            node: walker.objects[node] for node in nodes if self._rows[node][0] == table.HANDLE
        }

    def _reachable(self, nodes: list[int]) -> list[int]:
        found = dict.fromkeys(nodes := [node for node in nodes if node not in self._written])
        for node in nodes:
            note = self._notes.get(node)
            for child in map(
                node_of, [*self._rows[node][3].values(), *(note[2] if type(note) is tuple else ())]
            ):
                if child and child not in found and child not in self._written:
                    found[child] = None
                    nodes.append(child)
        return nodes

    def _record(self, nodes: list[int]) -> dict[str, Any]:
        contents: dict[int, Any] = {}
        for node in self._blocks.keys() & nodes:
            form, block = FORMS[self._rows[node][0]], self._blocks.pop(node)
            if self._fix:
                data = block if type(block) is bytes else form.content(block)
                contents[node] = self.file.append(data), len(data)
            else:
                contents[node] = form.checksum(block)
        self._written.update(nodes)
        notes = {node: self._notes[node] for node in self._notes.keys() & nodes}
        return {"rows": {node: self._rows[node] for node in nodes}, "contents": contents, "notes": notes}

    def _freeze_the_rest(self) -> None:
        """What later code may want must be as it is now. Of a huge buffer, only a checksum is kept."""
        self._rows = {node: row for node, row in self._rows.items() if node not in self._written}
        for node, block in self._blocks.items():
            data = FORMS[self._rows[node][0]].content(block)
            if type(data) is bytes or len(data) <= _MOST_COPIED_AHEAD:
                self._blocks[node] = bytes(data)
            else:
                self._checksums[node] = _checksum(data)
        if self._withheld:
            snapshots.withholding.add(self)

    def serve(self, code: list[Any]) -> None:
        """Adds the large values that this code names, before it is sent."""
        known = {
            each.__code__ if type(each) is FunctionType and "<" in each.__qualname__ else id(each)
            for each in code
        }
        with self._serving:
            if known <= self._met:
                return
            self._met |= known
            reach = Reach(every_method=True).add(code)
            for slot, (owner, stub, reference) in list(self._withheld.items()):
                if _is_named(reach, owner, slot[1], code):
                    del self._withheld[slot]
                    nodes = self._reachable(list(filter(None, [node_of(reference)])))
                    if all(map(self._is_unchanged, self._checksums.keys() & nodes)):
                        record = self._record(nodes)
                        record["served"] = {slot: reference}
                    else:
                        record = {"notes": {stub: "the parent has changed it since the worker started"}}
                    table.publish(self.file, record)

    def _is_unchanged(self, node: int) -> bool:
        return _checksum(FORMS[self._rows[node][0]].content(self._blocks[node])) == self._checksums[node]


def _checksum(data: Any) -> int:
    import zlib

    return zlib.crc32(data)


def _all_code(modules: dict[str, ModuleType]) -> Iterator[tuple[CodeType, dict]]:
    """The program's functions and the top levels that are running, each with its globals."""
    found = [(f.__code__, f.__globals__) for name in modules for f in functions_in(globals_of(name))]
    found += [(f.f_code, f.f_globals) for f in main_stack() if is_program_module(f.f_globals.get("__name__"))]
    for code, names in found:
        if CodeType in map(type, code.co_consts):
            yield from ((each, names) for each in nested(code))
        else:
            yield code, names


def _is_named(reach: Reach, owner: Any, name: str, code: list[object]) -> bool:
    is_sent = type(owner) is str and any(each is find(owner, name) for each in code)
    return is_sent or reach.covers(owner, name)


class _Walk:
    """Takes the small values first. Then it is known what code there is, and so which others it names."""

    def __init__(
        self, code: list[object], in_payload: Callable[[list], list], *, fix: bool, later: int
    ) -> None:
        self.walker = Walker(fix=fix)
        self.notes: dict[int, Any] = {}
        self.withheld: dict[Slot, tuple[object, int, Any]] = {}
        self._code, self._in_payload, self._fix, self._later = code, in_payload, fix, later
        self._costly: list[tuple[Any, int, str, object]] = []
        self._classes: list[type] = []
        modules = program_modules()
        self.walker.importable = {
            name for name in modules if name != "__main__" and reimport.can_import(name)
        }
        self.modules = {name: id(module) for name, module in modules.items()}
        known = list(_all_code(modules))
        self.deleted = [name for each, _ in known if fix for name in may_delete(each)]
        mocked = patches.find_patches(known, modules.values()) if settings.inherit else []
        outside = [
            each for each in libraries(mocked, fix=fix) if each.module not in modules and settings.inherit
        ]
        self.libraries = [each.module for each in outside]
        self.walker.patched = set(mocked)
        for library in outside:  # first, so that nothing in them is left unseen
            self._add_library(library)
        for name, module in modules.items():
            self._add_namespace(
                name,
                module,
                reimport.can_import(name) if name == "__main__" else name in self.walker.importable,
            )
        self._add_classes()
        if self._costly:
            self._start, self._anywhere = Reach(every_method=True).add(code), self._all_but_running_code()
        while self._costly:
            costly, self._costly = self._costly, []
            for each in sorted(costly, key=self._urgency, reverse=True):
                self._add_costly(*each)
            self._add_classes()
        for node, row in list(self.walker.rows.items()) if fix else ():
            if row[0] == table.FUNCTION and row[3]["__module__"] not in self.walker.importable:
                self.notes[node] = tokens.token_of(self.walker.objects[node])
            elif row[0] == table.ADDRESS and (target := self.walker.known(self.walker.objects[node])):
                self.walker.rows[node] = (
                    table.RECIPE,
                    "",
                    None,
                    {"<call>": ("builtins", "id", None), "<0>": target},
                )

    def _add_namespace(self, owner: Any, obj: object, head: Any, keep: Any = ()) -> None:
        walker, parts = self.walker, FORMS[NAMESPACE].parts(obj)
        walker.rows[id(obj)] = NAMESPACE, layout(type(obj))[0], head, parts
        for name, value in parts.items():
            if name in keep:
                parts[name] = ...
            elif type(value) in _BRIEF or (type(value) is int and value < 1 << 32):
                continue
            elif type(value) is FunctionType and (reference := walker.plain_function(value)):
                parts[name] = reference
            else:
                try:
                    parts[name] = self._walk(value, SMALL, opened=None)
                except Costly:
                    self._costly.append((owner, id(obj), name, value))

    def _add_library(self, library: Library) -> None:
        """No code need name a setting for it to count, so each goes whatever its size."""
        limit, parts = sys.maxsize if self._fix else SMALL, {}
        for key, value in library.read().items():
            with suppress(Costly):
                parts[key] = self._walk(value, limit, opened=True)
        self.modules[library.module] = id(library)
        self.walker.objects[id(library)] = library
        self.walker.rows[id(library)] = NAMESPACE, "", True, parts

    def _walk(self, value: object, limit: int, *, opened: bool | None) -> Any:
        if known := self.walker.known(id(value)):
            if id(value) not in self.walker.set_aside:
                return known
        reference = self.walker.walk(value, limit, opened=opened)
        self._classes += [
            self.walker.objects[node] for node in self.walker.new if node not in self.walker.rows
        ]
        return reference

    def _add_classes(self) -> None:
        while self._classes:
            cls = self._classes.pop()
            module, name = canonical(class_module(cls)), class_name(cls)
            machinery = [key for key, value in vars(cls).items() if _is_machinery(cls, key, value)]
            is_imported = find(module, name) is cls and (
                module in self.walker.importable
                or reimport.is_fixed_at_import(module, name.partition(".")[0])
            )
            self._add_namespace(cls, cls, (module, name), machinery if is_imported or not self._fix else ())
            origin = (
                [self._walk(each, SMALL, opened=False) for each in (type(cls), *cls.__bases__)]
                if self._fix
                else []
            )
            token = None if is_imported or not self._fix else tokens.token_of(cls)
            self.notes[id(cls)] = (
                token,
                machinery,
                origin,
                own_slots(cls),
            )

    def _all_but_running_code(self) -> Reach:
        """A function that is now running is the parent's, though those defined in it may be sent."""
        reach, running = Reach(every_method=True, follow=False), frames(sys._getframe())
        own = {id(frame.f_code) for frame in running}
        for function in self.walker.functions:
            if id(function.__code__) not in own:
                reach.read_code(function.__code__, function.__globals__)
        for frame in running:
            for constant in frame.f_code.co_consts:
                if type(constant) is CodeType and id(constant) not in own:
                    reach.read_code(constant, frame.f_globals)
        return reach

    def _urgency(self, costly: tuple[Any, int, str, object]) -> tuple[bool, bool]:
        """Whether the code that the workers start with names it, and whether any code might."""
        owner, _, name, value = costly
        at_start = _is_named(self._start, owner, name, self._code)
        is_code = type(value) is FunctionType or type(value).__name__ == "_lru_cache_wrapper"
        return at_start, at_start or is_code or self._anywhere.covers(owner, name)

    def _add_costly(self, owner: Any, node: int, name: str, value: object) -> None:
        walker, parts = self.walker, self.walker.rows[node][3]
        at_start, may_be_read = self._urgency((owner, node, name, value))
        parts[name] = ...
        try:
            reference = walker.walk(
                value, SMALL if self._fix or not may_be_read else _MOST_COMPARED, opened=may_be_read
            )
            is_large = walker.met_set_aside
        except Costly:
            if not self._fix:
                return
            if not (at_start or (may_be_read and self._later)) or self._in_payload([value]):
                walker.objects[id(value)] = value
                walker.rows.setdefault(id(value), (table.WITHHELD, layout(type(value))[0], None, {}))
                parts[name] = (id(value),)
                return
            reference, is_large = walker.walk(value, sys.maxsize, opened=True), True
        self._classes += [walker.objects[new] for new in walker.new if new not in walker.rows]
        handles = [
            walker.objects[new] for new in walker.new if walker.rows.get(new, [None])[0] == table.HANDLE
        ]
        # A worker that holds a pipe's other end would never see the end of its own.
        has_unwanted_end = self._later != TASKS and any(
            class_attribute(type(each), "recv") for each in handles
        )
        if at_start or not self._fix or not (has_unwanted_end or (is_large and not handles)):
            parts[name] = reference
        else:
            stub = -len(walker.rows)
            walker.set_aside.update(walker.new)
            walker.rows[stub], parts[name] = (table.WITHHELD, layout(type(value))[0], None, {}), (stub,)
            self.withheld[node, name] = owner, stub, reference


def _is_machinery(cls: type, name: str, value: Any) -> bool:
    """What a decorator, a metaclass or a library has made for the class. An import makes it again."""
    if type(value) in ATOMS:
        return False
    if type(value) is FunctionType and name[:2] != "__":
        return False
    if type(value) is FunctionType:  # of generated methods, only the constructor holds values: the defaults
        code = vars(value).get("__wrapped__", value)
        is_generated = type(code) is FunctionType and code.__code__.co_filename[:1] == "<"
        return is_generated and name != "__init__"
    if name[:1] == "_" and is_installed_module(class_module(type(cls))):
        return True
    if name[:2] == "__" == name[-2:] and not callable(value) and not class_attribute(type(value), "__get__"):
        classes = (each for each in code_in(value) if issubclass(type(each), type))
        return any(class_module(each) != "builtins" and not is_program_class(each) for each in classes)
    return is_installed_module(class_module(type(value))) and bool(class_attribute(type(value), "__get__"))
