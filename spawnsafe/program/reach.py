"""The functions and globals that some code can reach by name."""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from itertools import compress
from types import CellType, CodeType, FrameType, FunctionType, GeneratorType, ModuleType

from spawnsafe.program.bytecode import Usage, usage_of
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
_ENDS = (*_CODE, FrameType)
_ENDING_MODULES = ("logging", "spawnsafe.send.roots")
_CONTAINERS = {tuple, list, dict, set, frozenset, CellType}
_MOST_OBJECTS = 20_000  # of one value, beyond which its records are taken to be alike


def code_in(value: object, seen: set[int] | None = None) -> list[Any]:
    """The functions, classes, modules and generators in a value, and the classes of its objects.

    `seen` has the ids of the objects that need no look, and is added to.
    """
    code: list[Any] = []
    level, seen = [value], set() if seen is None else seen
    limit = len(seen) + 5 * _MOST_OBJECTS
    for _ in range(30):
        classes = set(map(type, level)) - ATOMS
        level = list(compress(level, map(classes.__contains__, map(type, level))))
        level = [each for each in level[:: 1 + len(level) // _MOST_OBJECTS] if id(each) not in seen]
        if not level or len(seen) > limit:
            break
        seen.update(map(id, level))
        if classes := classes - _CONTAINERS:
            code += [*classes, *[each for each in level if issubclass(type(each), _CODE)]]
            # A frame, a logger, or the stack that we note on a waiting task leads to everything else.
            ends = {c for c in classes if issubclass(c, _ENDS) or class_module(c) in _ENDING_MODULES}
            level = [each for each in level if type(each) not in ends]
        level = gc.get_referents(*level)
    return code


def _inherited_from_libraries(cls: type) -> set[str]:
    return {name for base in mro(cls)[1:-1] if not is_program_class(base) for name in vars(base)}


def _called_by_libraries(cls: type) -> set[str]:
    """The class's attributes that are used although the program's code does not name them."""
    special = (name for name in vars(cls) if type(name) is str and name.startswith("__"))
    return (vars(cls).keys() & _inherited_from_libraries(cls)).union(special) - CONSTRUCTORS


class _Globals:
    """The globals of one of the program's modules, and how much of them has been read."""

    def __init__(self, module: str, namespace: dict) -> None:
        self.module, self.namespace = module, namespace
        self.read: set[str] = set()
        self.modules: dict[str, Any] = {}  # those read that are modules, of which each function wants its own
        self.is_whole = False


class Reach:
    """With `every_method`, a class that is reached counts whole; without, the methods that code names.

    Each global is read once, so the time is linear in the size of the program.
    """

    def __init__(self, *, every_method: bool, follow: bool = True) -> None:
        self.code: dict[int, tuple[CodeType, dict]] = {}  # with its globals
        self.names: set[str] = set()
        self.globals: dict[tuple[str, str], object] = {}
        self._rebound: set[tuple[str, str]] = set()
        self._assigned_at_will: set[str] = set()  # the modules that it may give to `setattr`
        self.classes: dict[int, type] = {}
        self.objects: dict[int, object] = {}
        self._every_method, self._follow = every_method, follow
        self._asked: defaultdict[str, set[str]] = defaultdict(set)  # of each module, which may lack them
        self._passed_around: set[str] = set()  # modules, of which any attribute name may be asked
        self._stored: list[str] = []  # those of them that are held in some value
        self._unread: list[tuple[type, set[str]]] = []  # classes, with the names that are not used so far
        self._namespaces: dict[int, _Globals | None] = {}
        self._pending: list[Any] = []

    def add(self, values: Iterable[Any], *, whole: bool = False, skip: Iterable[int] = ()) -> Reach:
        """With `whole`, the classes among these count with all their methods but the constructors.

        `skip` has the ids of containers that are known to hold no code.
        """
        self._seen = set(skip)  # so that what several values hold is gone through once
        for value in values:
            self._pending.append(value)
            if whole and issubclass(type(value), type):
                bases = [base for base in mro(value) if is_program_class(base)]
                self.names.update(name for base in bases for name in vars(base).keys() - CONSTRUCTORS)
        while self._read_attributes() or self._pending:
            while self._pending:
                self._visit(self._pending.pop())
        return self

    def update(self, changed: Iterable[tuple[Any, str]]) -> None:
        """Takes in the new values of these names, and the modules that have been imported since."""
        for owner, name in changed:
            if self.covers(owner, name):
                value = (globals_of(owner) if type(owner) is str else vars(owner)).get(name)
                self.objects.pop(id(value), None)
                if type(owner) is not str:
                    self._pending.append(value)
                elif home := self._globals(globals_of(owner)):
                    self._take(home, name)
        for home in filter(None, self._namespaces.values()):
            home.is_whole = False
        for code, namespace in list(self.code.values()):
            home, usage = self._globals(namespace), usage_of(code)
            if home and (
                usage.imports or not usage.reads.isdisjoint(home.modules) or ANY_GLOBAL & usage.names
            ):
                self._read_globals(home, usage)
        self.add([])

    def covers(self, owner: object, name: str) -> bool:
        """Whether the code can read this name of a module, given by its name, or of a class."""
        if type(owner) is str:
            is_named = name in self._asked.get(owner, ()) or (owner, name) in self.globals
            return is_named or (owner in self._passed_around and name in self.names)
        return (not self._follow or id(owner) in self.classes) and self._is_used(owner, name)  # type: ignore[arg-type]

    def assigns(self, module: str, name: str) -> bool:
        """Whether the code can assign this global, although it may never read it."""
        return (module, name) in self._rebound or module in self._assigned_at_will

    def _is_used(self, cls: type, name: str) -> bool:
        if name in self.names or not self.names.isdisjoint(ANY_ATTRIBUTE if self._every_method else ()):
            return True
        if name in CONSTRUCTORS or name in ("__subclasses__", "__doc__", "__name__"):
            return False  # a copy is made and used without them
        return name.startswith("__") or name in _inherited_from_libraries(cls)

    def _visit(self, obj: Any) -> None:
        cls = type(obj)
        if cls in ATOMS or id(obj) in self.objects:
            return
        self.objects[id(obj)] = obj
        if cls is FunctionType:
            self.read_code(obj.__code__, obj.__globals__)
            if obj.__closure__ or obj.__defaults__ or obj.__kwdefaults__ or obj.__dict__:
                cells = gc.get_referents(*obj.__closure__ or ())
                self._pending += [*cells, *(obj.__defaults__ or ()), obj.__kwdefaults__, vars(obj) or None]
        elif cls is GeneratorType:
            if obj.gi_frame:
                self.read_code(obj.gi_code, obj.gi_frame.f_globals)
        elif issubclass(cls, type):
            for base in (*mro(obj)[:-1], *mro(cls)[:-2]):  # a metaclass acts for it too
                if id(base) not in self.classes and is_program_class(base):
                    self.classes[id(base)] = base
                    self._add_class(base)
        elif issubclass(cls, ModuleType):
            if is_program_module(name := module_vars(obj).get("__name__")):
                self._stored.append(name)  # type: ignore[arg-type]
        else:
            self._pending += code_in(obj, self._seen)

    def _add_class(self, cls: type) -> None:
        attributes = vars(cls).copy()
        used = attributes.keys() if self._every_method else _called_by_libraries(cls)
        self._pending += map(attributes.get, used)
        self._unread.append((cls, attributes.keys() - used))

    def _globals(self, namespace: dict) -> _Globals | None:
        """None unless they are the program's."""
        if id(namespace) not in self._namespaces:
            name: Any = namespace.get("__name__")
            found = _Globals(canonical(name), namespace) if is_program_module(name) else None
            self._namespaces[id(namespace)] = found
        return self._namespaces[id(namespace)]

    def read_code(self, code: CodeType, namespace: dict) -> None:
        if id(code) in self.code or (home := self._globals(namespace)) is None:
            return
        self.code[id(code)] = code, namespace
        usage = usage_of(code)
        self.names |= usage.names if self._every_method else usage.attributes()
        self.names |= ANY_ATTRIBUTE & usage.names
        self._asked[home.module] |= usage.reads
        for name in usage.rebinds:
            self._rebound.add((home.module, name))
        self._read_globals(home, usage)

    def _read_globals(self, home: _Globals, usage: Usage) -> None:
        takes_any_global = not ANY_GLOBAL.isdisjoint(usage.names)
        self._read(home, None if takes_any_global else usage.reads, usage.names, set())
        if usage.imports or takes_any_global:
            parts = (home.namespace.get("__package__") or "").split(".")
            packages = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
            named = [*usage.names, *packages, *(f"{p}.{n}" for p in packages for n in usage.names)]
            seen: set[object] = set()
            for name in filter(sys.modules.__contains__, named):
                self._read_module(name, usage.names, seen)

    def _read_module(self, name: Any, names: set[str], seen: set[object]) -> None:
        """Reads what code with these names may take from a module."""
        if name in seen or name not in sys.modules or (home := self._globals(globals_of(name))) is None:
            return
        seen.add(name)
        takes_any = not ANY_ATTRIBUTE.isdisjoint(names)
        if "setattr" in names:
            self._assigned_at_will.add(home.module)
        if takes_any or names is self.names:
            self._passed_around.add(home.module)
        else:
            self._asked[home.module] |= names
        self._read(home, None if takes_any else names, names, seen)

    def _read(self, home: _Globals, wanted: set[str] | None, names: set[str], seen: set[object]) -> None:
        """Reads these globals, or all, for code with these names."""
        if home.is_whole:
            return
        home.is_whole = wanted is None
        present = set(home.namespace) if wanted is None else home.namespace.keys() & wanted
        for name in present - home.read:
            self._take(home, name)
        home.read |= present
        for name in present.intersection(home.modules) if home.modules else ():
            if type(value := home.modules[name]) is LAZY_IMPORT:
                target = repr(value).split("'")[1]
                module, _, attribute = target.rpartition(".")
                self._read_module(target, names, seen)
                self._read_module(module, names | {attribute}, seen)
            else:
                self._read_module(module_vars(value).get("__name__"), names, seen)

    def _take(self, home: _Globals, name: str) -> None:
        value = self.globals[home.module, name] = home.namespace.get(name)
        if issubclass(cls := type(value), ModuleType) or cls is LAZY_IMPORT:
            home.modules[name] = value
            self._pending += [cls] if self._follow and cls is not ModuleType else []
        elif self._follow and cls not in ATOMS and not name.startswith("__"):
            self._pending.append(value)
            if issubclass(cls, type):
                self.names |= CONSTRUCTORS

    def _read_attributes(self) -> bool:
        seen: set[object] = set()
        for module in self._stored:
            self._read_module(module, self.names, seen)
        for cls, names in self._unread:
            for name in names & self.names:
                names.remove(name)
                self._pending.append(vars(cls).get(name))
            if "__subclasses__" in self.names:
                subclasses: list[type] = type.__subclasses__(cls)
                self._pending += [each for each in subclasses if id(each) not in self.objects]
        return bool(self._pending)
