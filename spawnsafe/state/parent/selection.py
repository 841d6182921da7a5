"""Chooses what goes into a snapshot: every small value, and those large ones that code names."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from weakref import WeakValueDictionary

from spawnsafe.program import reimport, tokens
from spawnsafe.program.bytecode import may_delete, mentions
from spawnsafe.program.classes import own_slots
from spawnsafe.program.modules import is_library_class, is_program_class, program_modules, program_stack
from spawnsafe.program.namespaces import canonical, find, functions_in, globals_of
from spawnsafe.program.ownership import (
    ATOMS,
    class_attribute,
    class_module,
    class_name,
    frames,
    own_attributes,
)
from spawnsafe.program.reach import ANY_ATTRIBUTE, Reach, code_in
from spawnsafe.state import table
from spawnsafe.state.forms.builtin import layout
from spawnsafe.state.forms.fields import field_names
from spawnsafe.state.outside.library import Library, libraries
from spawnsafe.state.outside.patches import find_patches
from spawnsafe.state.outside.setters import find_setters
from spawnsafe.state.parent.walker import SMALL, Costly, Walker, is_brief
from spawnsafe.state.table import FORMS, NAMESPACE
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from spawnsafe.state.table import Slot

# Which code may still reach the workers after their start.
NO_CODE, MESSAGES, TASKS = range(3)
_MOST_COMPARED = 20 * SMALL  # of one value, in explain mode


class Start:
    """What the workers of a snapshot are started with."""

    def __init__(
        self,
        code: list[object],
        later: int,
        in_payload: Callable[[list], list],
        overlapping: Callable[[list], list],
        plain: Iterable[int],
    ) -> None:
        self.code, self.later = code, later
        self.in_payload = in_payload  # picks the objects that they are sent anyway
        self.overlapping = overlapping  # picks the buffers that must be sent to stay in one memory
        self.plain = plain  # the ids of containers in the payload that hold no code


def _all_code(modules: dict[str, ModuleType]) -> list[tuple[list[CodeType], dict]]:
    """The code in each of the program's modules and in each of its running frames, with the globals."""
    found = [([f.__code__ for f in functions_in(names)], names) for names in map(globals_of, modules)]
    found += [([frame.f_code], frame.f_globals) for frame in program_stack()]
    for functions, _ in found:
        for code in functions:
            functions += [each for each in code.co_consts if type(each) is CodeType]
    return found


def _names_any(code: list[tuple[list[CodeType], dict]], names: list[str]) -> bool:
    return any(name in each.co_names for name in names for functions, _ in code for each in functions)


def is_named(reach: Reach, owner: Any, name: str, code: list[object]) -> bool:
    is_sent = type(owner) is str and any(each is find(owner, name) for each in code)
    return is_sent or reach.covers(owner, name)


class Selection:
    """Takes the small values first. Then it is known what code there is, and so which others it names."""

    def __init__(self, start: Start, *, fix: bool) -> None:
        self.walker = Walker(fix=fix)
        self.notes: dict[int, Any] = {}
        self.withheld: dict[Slot, tuple[object, int, Any]] = {}
        # The ends of pipes among them. Not kept alive, as dropping one closes it.
        self.ends: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._start, self._fix = start, fix
        self._costly: list[tuple[Any, int, str, object]] = []
        self._classes: list[type] = []
        modules = program_modules()
        self.walker.importable = {
            name for name in modules if name != "__main__" and reimport.can_import(name)
        }
        self.walker.unedited = {name for name in self.walker.importable if not reimport.may_be_edited(name)}
        self.modules = {name: id(module) for name, module in modules.items()}
        known = _all_code(modules)
        self.deleted = [name for functions, _ in known if fix for name in may_delete(functions)]
        self.may_hash = fix and (not reimport.script_path() or _names_any(known, ["hash"]))
        mocked, called = find_setters(known if settings.inherit else [])
        mocked |= {place: set() for place in find_patches(known, modules.values()) if settings.inherit}
        outside = [
            each
            for each in libraries(mocked, called, partial(_names_any, known), fix=fix)
            if each.module not in modules and settings.inherit
        ]
        self.libraries = [each.module for each in outside]
        self.walker.patched = set(mocked)
        for library in outside:  # first, so that nothing in them is left unseen
            self._add_library(library)
        self.in_settings = set(self.walker.rows)
        for name, module in modules.items():
            self._add_namespace(
                name,
                module,
                reimport.can_import(name) if name == "__main__" else name in self.walker.importable,
            )
        self._add_classes()
        self._at_start: Reach | None = None
        self._anywhere, self._running = (Reach(every_method=True, follow=False) for _ in range(2))
        while self._costly:
            costly, self._costly = self._costly, []
            self._read_code_naming({name for _, _, name, _ in costly})
            # The others wait, as these may hold functions that name them.
            readable = {id(each) for each in costly if self._may_be_read(*each)}
            for each in costly:
                if id(each) in readable or not readable:
                    self._add_costly(*each, may_be_read=bool(readable))
                else:
                    self._costly.append(each)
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

    def immovables(self) -> tuple[dict[int, Any], dict[int, Any]]:
        """The places and options of the immovable objects that code names. An opaque one has no place."""
        walker, places, options = self.walker, dict[int, object](), {}
        staying = {node for node, row in walker.rows.items() if table.PARTIAL <= row[0] <= table.UNSEEN}
        for node in staying - walker.unopened - self.in_settings:
            from spawnsafe.state.forms.destinations import describe, unsent

            if "__wrapped__" not in (attributes := own_attributes(obj := walker.objects[node])):
                found, options[node] = describe(obj)
                if walker.rows[node][0] == table.PARTIAL:  # its options are merged
                    options[node] = unsent(obj, walker.rows[node][3])
                is_opaque = not attributes and walker.rows[node][::2] == (table.IMMOVABLE, None)
                places |= {node: found} if is_opaque or is_library_class(type(obj)) else {}
        return places, options

    def _add_namespace(self, owner: Any, obj: object, head: Any, keep: Any = ()) -> None:
        walker, parts = self.walker, FORMS[NAMESPACE].parts(obj)
        walker.rows[id(obj)] = NAMESPACE, layout(type(obj))[0], head, parts
        for name, value in parts.items():
            if name in keep:
                parts[name] = ...
            elif type(value) is FunctionType and (reference := walker.plain_function(value)):
                parts[name] = reference
            elif not is_brief(value):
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
        self._classes += self.walker.new_classes
        return reference

    def _add_classes(self) -> None:
        while self._classes:
            cls = self._classes.pop()
            module, name = canonical(class_module(cls)), class_name(cls)
            machinery = [key for key, value in vars(cls).items() if _is_machinery(cls, key, value)]
            is_imported = find(module, name) is cls and (
                reimport.is_fixed_at_import(module, name.partition(".")[0])
                if module == "__main__"
                else module in self.walker.importable or reimport.can_import(module)
            )
            self._add_namespace(cls, cls, (module, name), machinery if is_imported or not self._fix else ())
            origin = (
                [self._walk(each, SMALL, opened=False) for each in (type(cls), *cls.__bases__)]
                if self._fix
                else []
            )
            token = None if is_imported or not self._fix else tokens.token_of(cls)
            self.notes[id(cls)] = token, machinery, origin, own_slots(cls), field_names(cls)

    def _read_code_naming(self, names: set[str]) -> None:
        """Reads the code that might read one of these names.

        A function that is now running is likely the parent's, though those defined in it may be sent.
        """
        running = frames(sys._getframe())
        own, wanted = {id(frame.f_code) for frame in running}, names | ANY_ATTRIBUTE
        sent = (each for each in self._start.code if type(each) is FunctionType)
        found = [(each.__code__, each.__globals__) for each in (*self.walker.functions, *sent)]
        found += [(c, f.f_globals) for f in running for c in f.f_code.co_consts if type(c) is CodeType]
        for code, namespace in found:
            if mentions(code, wanted):
                (self._running if id(code) in own else self._anywhere).read_code(code, namespace)

    def _is_named_at_start(self, owner: Any, name: str) -> bool:
        """Following the workers' code is slow in a large program, and so is left until it matters."""
        self._at_start = self._at_start or Reach(every_method=True).add(
            self._start.code, skip=self._start.plain
        )
        return is_named(self._at_start, owner, name, self._start.code)

    def _may_be_read(self, owner: Any, node: int, name: str, value: object) -> bool:
        is_code = type(value) is FunctionType or type(value).__name__ == "_lru_cache_wrapper"
        if is_code or is_named(self._anywhere, owner, name, self._start.code):
            return True
        return self._running.covers(owner, name) and self._is_named_at_start(owner, name)

    def _add_costly(self, owner: Any, node: int, name: str, value: object, *, may_be_read: bool) -> None:
        walker, parts = self.walker, self.walker.rows[node][3]
        parts[name] = ...
        try:
            reference = walker.walk(
                value, SMALL if self._fix or not may_be_read else _MOST_COMPARED, opened=may_be_read
            )
            is_large = walker.met_set_aside
        except Costly:
            if not self._fix:
                return
            is_wanted = may_be_read and (self._start.later or self._is_named_at_start(owner, name))
            if not is_wanted or self._start.in_payload([value]):
                walker.objects[id(value)] = value
                walker.stubs[id(value)] = table.WITHHELD, layout(type(value))[0], None, {}
                walker.rows.setdefault(id(value), walker.stubs[id(value)])
                parts[name] = (id(value),)
                return
            reference, is_large = walker.walk(value, sys.maxsize, opened=True), True
        self._classes += walker.new_classes
        handles = [
            walker.objects[new] for new in walker.new if walker.rows.get(new, [None])[0] == table.HANDLE
        ]
        # A worker that holds a pipe's other end would never see the end of its own.
        ends = [each for each in handles if class_attribute(type(each), "recv")]
        has_unwanted_end = self._start.later != TASKS and bool(ends)
        can_wait = self._fix and (has_unwanted_end or (is_large and not handles))
        if not can_wait or (may_be_read and self._is_named_at_start(owner, name)):
            parts[name] = reference
        else:
            stub = -len(walker.rows)
            walker.set_aside.update(walker.new)
            self.ends.update({id(each): each for each in ends if self._start.later == MESSAGES})
            walker.rows[stub], parts[name] = (table.WITHHELD, layout(type(value))[0], None, {}), (stub,)
            self.withheld[node, name] = owner, stub, reference


def _is_machinery(cls: type, name: str, value: Any) -> bool:
    """What a decorator, a metaclass or a library has made for the class. An import makes it again."""
    if type(value) in ATOMS or name in ("__dict__", "__weakref__"):
        return False
    if type(value) is FunctionType and name[:2] != "__":
        return False
    if type(value) is FunctionType:  # of generated methods, only the constructor holds values: the defaults
        code = vars(value).get("__wrapped__", value)
        is_generated = type(code) is FunctionType and code.__code__.co_filename[:1] == "<"
        return is_generated and name != "__init__"
    if name[:1] == "_" and is_library_class(type(cls)):
        return True
    if name[:2] == "__" == name[-2:] and not callable(value) and not class_attribute(type(value), "__get__"):
        classes = (each for each in code_in(value) if issubclass(type(each), type))
        return any(class_module(each) != "builtins" and not is_program_class(each) for each in classes)
    return is_library_class(type(value)) and bool(class_attribute(type(value), "__get__"))
