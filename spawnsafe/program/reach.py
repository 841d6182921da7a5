"""The functions and globals that some code can reach by name."""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from itertools import compress
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType

from spawnsafe.program.bytecode import usage_of
from spawnsafe.program.modules import is_program_class, is_program_module
from spawnsafe.program.namespaces import LAZY_IMPORT, canonical, globals_of
from spawnsafe.program.ownership import ATOMS, class_module, module_vars, mro

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
ANY_GLOBAL = frozenset({"globals", "eval", "exec", "modules", "import_module", "__import__"})
ANY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__", "getmembers", "attrgetter", "asdict"}) | ANY_GLOBAL
_CODE = (type, FunctionType, ModuleType, GeneratorType)
_MOST_OBJECTS = 20_000  # of one value, beyond which its records are taken to be alike


def code_in(value: object) -> list[Any]:
    """The functions, classes, modules and generators in a value, and the classes of its objects."""
    code: list[Any] = []
    level, seen = [value], set[int]()
    for _ in range(30):
        classes = set(map(type, level)) - ATOMS
        level = list(compress(level, map(classes.__contains__, map(type, level))))
        level = [each for each in level[:: 1 + len(level) // _MOST_OBJECTS] if id(each) not in seen]
        if not level or len(seen) > 5 * _MOST_OBJECTS:
            break
        seen.update(map(id, level))
        code += [*classes, *(each for each in level if issubclass(type(each), _CODE))]
        # A frame or a logger leads to everything else.
        ends = {c for c in classes if issubclass(c, (*_CODE, FrameType)) or class_module(c) == "logging"}
        level = gc.get_referents(*(each for each in level if type(each) not in ends))
    return code


class Reach:
    """With `every_method`, a class that is reached counts whole; without, the methods that code names."""

    def __init__(self, *, every_method: bool, follow: bool = True) -> None:
        self.code: dict[int, tuple[CodeType, dict]] = {}  # with its globals
        self.names: set[str] = set()
        self.globals: dict[tuple[str, str], object] = {}
        self._asked: defaultdict[str, set[str]] = defaultdict(
            set
        )  # of each module, whether it has them or not
        self.classes: dict[int, type] = {}
        self.objects: dict[int, object] = {}
        self._every_method, self._follow = every_method, follow
        self._unread: list[tuple[Any, set[str]]] = []  # classes and stored modules, with their other names
        self._homes: dict[int, str | None] = {}
        self._pending: list[Any] = []

    def add(self, values: Iterable[Any], *, whole: bool = False) -> Reach:
        """With `whole`, the classes among these count with all their methods but the constructors."""
        for value in values:
            self._pending.append(value)
            if whole and issubclass(type(value), type):
                bases = [base for base in mro(value) if is_program_class(base)]
                self.names.update(name for base in bases for name in vars(base).keys() - CONSTRUCTORS)
        while self._read_attributes() or self._pending:
            while self._pending:
                self._visit(self._pending.pop())
        return self

    def covers(self, owner: object, name: str) -> bool:
        """Whether the code can read this name of a module, given by its name, or of a class."""
        if type(owner) is str:
            return (owner, name) in self.globals or name in self._asked.get(owner, ())
        return (not self._follow or id(owner) in self.classes) and self._is_used(owner, name)  # type: ignore[arg-type]

    def _is_used(self, cls: type, name: str) -> bool:
        if name in self.names or not self.names.isdisjoint(ANY_ATTRIBUTE if self._every_method else ()):
            return True
        if name in CONSTRUCTORS or name == "__subclasses__":
            return False  # a copy is made without them
        return name.startswith("__") or any(
            name in vars(base) for base in mro(cls)[1:-1] if not is_program_class(base)
        )

    def _visit(self, obj: Any) -> None:
        cls = type(obj)
        if cls in ATOMS or id(obj) in self.objects:
            return
        self.objects[id(obj)] = obj
        if cls is FunctionType:
            self.read_code(obj.__code__, obj.__globals__)
            if obj.__closure__ or obj.__defaults__ or obj.__kwdefaults__ or obj.__dict__:
                self._pending += code_in([obj.__closure__, obj.__defaults__, obj.__kwdefaults__, vars(obj)])
        elif cls is GeneratorType:
            if obj.gi_frame:
                self.read_code(obj.gi_code, obj.gi_frame.f_globals)
        elif issubclass(cls, type):
            for base in mro(obj)[:-1]:
                if id(base) not in self.classes and is_program_class(base):
                    self.classes[id(base)] = base
                    self._unread.append((base, {name for name in vars(base) if type(name) is str}))
        elif issubclass(cls, ModuleType):
            if is_program_module(name := module_vars(obj).get("__name__")):
                self._unread.append((canonical(name), set(module_vars(obj))))  # type: ignore[arg-type]
        else:
            self._pending += code_in(obj)

    def read_code(self, code: CodeType, namespace: dict) -> None:
        if id(namespace) not in self._homes:
            name = namespace.get("__name__")
            self._homes[id(namespace)] = canonical(name) if is_program_module(name) else None  # type: ignore[arg-type]
        if (home := self._homes[id(namespace)]) is None or id(code) in self.code:
            return
        self.code[id(code)] = code, namespace
        usage = usage_of(code)
        self.names |= (
            usage.names if self._every_method else usage.attributes() | (usage.names & ANY_ATTRIBUTE)
        )
        for name in usage.reads if ANY_GLOBAL.isdisjoint(usage.names) else [*usage.reads, *namespace]:
            if (home, name) not in self.globals or type(namespace.get(name)) is not FunctionType:
                self._read(home, name, namespace, usage.names)
        if usage.imports or not ANY_GLOBAL.isdisjoint(usage.names):
            parts = (namespace.get("__package__") or "").split(".")
            packages = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
            for name in [*usage.names, *packages, *(f"{p}.{n}" for p in packages for n in usage.names)]:
                self._read_module(name, usage.names, set())

    def _read_module(self, name: Any, names: set[str], seen: set[object]) -> None:
        if name in sys.modules and name not in seen and is_program_module(name):
            seen.add(name)
            namespace = globals_of(name)
            self._asked[canonical(name)] |= names
            for each in list(namespace.keys() & names if ANY_ATTRIBUTE.isdisjoint(names) else namespace):
                self._read(canonical(name), each, namespace, names, seen)

    def _read(self, home: str, name: str, namespace: dict, names: set[str], seen: Any = None) -> None:
        value = namespace.get(name)
        is_new = (home, name) not in self.globals
        self.globals[home, name] = value
        if issubclass(type(value), ModuleType):
            self._read_module(module_vars(value).get("__name__"), names, seen or set())
        elif type(value) is LAZY_IMPORT:
            target = repr(value).split("'")[1]
            module, _, attribute = target.rpartition(".")
            self._read_module(target, names, seen := seen or set())
            self._read_module(module, names | {attribute}, seen)
        elif is_new and self._follow and type(value) not in ATOMS and not name.startswith("__"):
            self._pending.append(value)
            if issubclass(type(value), type):
                self.names |= CONSTRUCTORS

    def _read_attributes(self) -> bool:
        for owner, names in self._unread:
            if type(owner) is str:
                for name in list(names if not self.names.isdisjoint(ANY_ATTRIBUTE) else names & self.names):
                    names.remove(name)
                    self._read(owner, name, globals_of(owner), self.names)
                continue
            for name in [n for n in names if self._every_method or self._is_used(owner, n)]:
                names.remove(name)
                self._pending.append(vars(owner).get(name))
            if "__subclasses__" in self.names:
                self._pending += [c for c in type.__subclasses__(owner) if id(c) not in self.objects]
        return bool(self._pending)
