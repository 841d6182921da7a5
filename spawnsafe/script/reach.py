"""The globals and class attributes that a worker's code can read, starting from the code that it is sent."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import islice
from types import FunctionType, GeneratorType, MethodType, ModuleType

from spawnsafe.kinds.arrays import is_array, is_shared_tensor, views_shared_memory
from spawnsafe.kinds.by_value import closure_parts
from spawnsafe.kinds.processes import is_primitive
from spawnsafe.program.bytecode import usage_of
from spawnsafe.program.namespaces import canonical, functions_behind, globals_of, home_of
from spawnsafe.program.ownership import (
    ATOMS,
    is_users_class,
    is_users_module,
    lineage,
    module_vars,
    own_attributes,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    Key = tuple[Any, str]  # a module's name, a class or a function, and a name in it

_MOST_ITEMS, _MOST_LOOKS = 256, 4096  # data is searched for code only near its surface


def _contents(value: Any) -> Iterable[object]:
    cls = type(value)
    if issubclass(cls, dict):
        yield from islice(dict.values(value), _MOST_ITEMS)
    elif cls in (list, tuple, set, frozenset, deque):
        yield from list(islice(value, _MOST_ITEMS))
    elif cls is MethodType:
        yield from (value.__func__, value.__self__)
    elif cls is partial:
        yield from (value.func, value.args, value.keywords)
    if type(value).__module__ != "logging":  # every logger leads to all the others
        yield from list(islice(own_attributes(value).values(), _MOST_ITEMS))


def is_shared(value: object) -> bool:
    return is_primitive(value) or (is_array(value) and views_shared_memory(value)) or is_shared_tensor(value)


def search_data(value: object) -> tuple[list[object], bool]:
    """The code in a value, and whether it holds something that processes share."""
    code: list[object] = []
    pending, seen, shared = [value], {id(value)}, False
    for each in islice(pending, _MOST_LOOKS):
        if issubclass(type(each), (type, ModuleType, FunctionType, GeneratorType)):
            code.append(each)
        elif type(each) not in (dict, list, tuple) and is_shared(each):
            shared = True
        else:
            code.append(type(each))
            for inner in _contents(each):
                if type(inner) not in ATOMS and id(inner) not in seen:
                    seen.add(id(inner))
                    pending.append(inner)
    return code, shared


class Reach:
    """With `every_method`, a class that is reached counts whole; without, the methods that code names."""

    def __init__(self, code: Iterable[object], *, every_method: bool) -> None:
        self.reads: dict[Key, object] = {}
        self.shared: set[Key] = set()
        self.names: set[str] = set()
        self.functions: set[tuple[str, int]] = set()  # by file and first line
        self._every_method = every_method
        self._owners: dict[
            int, Any
        ] = {}  # classes, functions and stored modules, whose attributes may be read
        self._seen: dict[object, object] = {}
        self._homes: dict[int, str | None] = {}  # of the project's modules, by the id of their globals
        self._pending = list(code)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            self._read_attributes()

    def _visit(self, obj: Any) -> None:
        if id(obj) in self._seen:
            return
        self._seen[id(obj)] = obj
        if type(obj) is FunctionType:
            self._visit_code(obj.__code__, obj.__globals__)
            if obj.__closure__ or obj.__defaults__ or obj.__kwdefaults__ or obj.__dict__:
                held = [value for _, value in closure_parts(obj.__code__, obj.__closure__)]
                if obj.__dict__.keys() - {"__wrapped__"} and self._homes[id(obj.__globals__)]:
                    self._owners[id(obj)] = obj
                self._pending += search_data([*held, obj.__defaults__, obj.__kwdefaults__, obj.__dict__])[0]
        elif type(obj) is GeneratorType:
            if obj.gi_frame:
                self._visit_code(obj.gi_code, obj.gi_frame.f_globals)
        elif issubclass(type(obj), type):
            self._owners.update({id(base): base for base in lineage(obj) if is_users_class(base)})
        elif name := _project_name(obj):
            self._owners[id(obj)] = name

    def _visit_code(self, code: CodeType, namespace: dict) -> None:
        if id(namespace) not in self._homes:
            self._homes[id(namespace)] = name if is_users_module(name := home_of(namespace)) else None
        if (home := self._homes[id(namespace)]) is None:
            return
        usage = usage_of(code)
        self.functions.add((code.co_filename, code.co_firstlineno))
        self.names |= usage.names
        for name in usage.reads:
            self._read(home, name, namespace, usage.names)
        if usage.imports:
            package = namespace.get("__package__") or ""
            for name in usage.names:
                for candidate in (name, f"{package}.{name}", package):
                    self._read_module(sys.modules.get(candidate), usage.names)

    def _read_module(self, module: object, names: set[str]) -> None:
        if home := _project_name(module):
            namespace = globals_of(home)
            for name in names & namespace.keys():
                if namespace[name] is not module:
                    self._read(home, name, namespace, names)

    def _read(self, owner: Any, name: str, namespace: Any, names: set[str]) -> None:
        if name not in namespace or name.startswith("__"):
            return
        value, is_new = namespace[name], (owner, name) not in self.reads
        self.reads[owner, name] = value
        if issubclass(type(value), ModuleType):
            if is_new or (id(value), id(names)) not in self._seen:
                self._seen[id(value), id(names)] = names
                self._read_module(value, names)
        elif is_new and type(value) is FunctionType:
            self._pending.append(value)
        elif is_new and type(value) not in ATOMS:
            if issubclass(type(value), type):
                self.names |= {"__init__", "__new__", "__post_init__"}
            code, shared = search_data(value)
            self._pending += [*code, *functions_behind(value)]
            if shared:
                self.shared.add((owner, name))

    def _read_attributes(self) -> None:
        for owner in self._owners.values():
            if type(owner) is str:
                self._read_module(sys.modules[owner], self.names)
                continue
            for name, value in list(owner.__dict__.items()):
                if name in self.names:
                    self._read(owner, name, owner.__dict__, self.names)
                if (
                    type(value) not in ATOMS
                    and type(owner) is not FunctionType
                    and self._is_called(owner, name)
                ):
                    self._pending += [each for each in functions_behind(value) if id(each) not in self._seen]

    def _is_called(self, cls: type, name: str) -> bool:
        if self._every_method or name in self.names:
            return True
        if name in ("__init__", "__new__", "__post_init__"):
            return False  # a copy is made without them
        return name.startswith("__") or any(
            name in base.__dict__ for base in lineage(cls) if not is_users_class(base)
        )


def _project_name(module: object) -> str | None:
    name = module_vars(module).get("__name__")
    return canonical(name) if name in sys.modules and is_users_module(name) else None
