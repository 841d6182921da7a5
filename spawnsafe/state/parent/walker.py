"""Walks a value into rows, choosing a form for each object."""

from __future__ import annotations

import _thread
import functools
import io
import sys
from collections import defaultdict
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace

from spawnsafe.kinds.classify import is_shared, kind_of_global
from spawnsafe.kinds.table import kinds_of
from spawnsafe.program import namespaces
from spawnsafe.program.classes import constructor_parameters
from spawnsafe.program.modules import (
    is_library_class,
    is_program_class,
    is_program_module,
    library_name,
    made_on_demand,
)
from spawnsafe.program.ownership import (
    ATOMS,
    class_module,
    class_name,
    is_compiled,
    is_heap_type,
    module_vars,
    mro,
    own_attributes,
)
from spawnsafe.report.outcomes import REFUSED
from spawnsafe.state import table
from spawnsafe.state.forms import builtin, compiled, immovable
from spawnsafe.state.forms.builtin import CONTENT, is_address, layout
from spawnsafe.state.forms.compiled import is_a
from spawnsafe.state.table import FORMS, node_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.state.table import Row

# A value's size is counted in atoms. An object with a row counts as 20, and 64 bytes of memory as one.
SMALL, _ROW, _BYTES = 200_000, 20, 64
_LONG = 64  # from this length on, plain data travels as one block. So does a set, which has no positions
_STREAM_BASES = (*io.TextIOBase.__bases__[:1], io.IOBase.__base__)
_PLAIN_BASES = (
    *_STREAM_BASES,
    *builtin.CONTAINERS,
    *builtin.SCALARS,
    defaultdict,
    SimpleNamespace,
    _thread._local,
)
_BY_CLASS = {
    **dict.fromkeys((tuple, frozenset, float, MethodType, property, staticmethod, classmethod), table.RECIPE),
    FunctionType: table.FUNCTION,
    CellType: table.CELL,
    ModuleType: table.RECIPE,
    functools._lru_cache_wrapper: table.CACHE,
}


class Costly(Exception):
    """The value is large, or holds something that is opened only if code names it."""


def is_brief(value: Any) -> bool:
    """Whether this is an atom that is not long, not possibly an address, and not NaN."""
    cls = type(value)
    return (
        len(value) < _BYTES
        if cls is str
        else value < 1 << 32
        if cls is int
        else cls in ATOMS and cls is not bytes and value == value
    )


def _is_plain(cls: type) -> bool:
    """Whether all of an instance is in its attributes and items, and no library says how to copy it."""
    bases = [base for base in mro(cls)[:-1] if base not in _PLAIN_BASES]
    if any(map(is_compiled, bases)):
        return False
    hooked = (base for base in bases if not vars(base).keys().isdisjoint(compiled.HOOKS))
    return is_program_class(cls) or all(class_module(base) in ("collections", "enum") for base in hooked)


class Walker:
    def __init__(self, *, fix: bool) -> None:
        self.rows: dict[int, Row] = {}
        self.objects: dict[int, Any] = {}  # kept alive, as their ids are their names
        self.blocks: dict[int, Any] = {}
        self.shared_with_library: set[int] = set()
        self.functions: list[FunctionType] = []
        self.importable: set[str] = set()  # the program's modules that a worker can import
        self.unedited: set[str] = set()  # those of them whose import gives it the same code
        self.patched: set[tuple[str, str]] = set()  # the names that stand for a patch in the parent
        self.new: list[int] = []  # the rows that the latest value added
        self.new_classes: list[type] = []  # which are among them, but are left to the caller to fill in
        self.set_aside: set[int] = set()  # the rows of values that are not sent at the start
        self.stubs: dict[int, Row] = {}  # the rows of values that were too large to walk
        self.unopened: set[int] = set()  # libraries' objects that no code names
        self.met_set_aside = False  # whether the latest value holds one of them
        self._fix, self._has_met_immovable = fix, False
        self._plain_classes: set[type] = set()
        self._references: dict[int, Any] = {}
        self._immovable: set[int] = set()  # with all that holds one

    def walk(self, value: object, limit: int, *, opened: bool | None) -> Any:
        """A reference to the value. Libraries' objects are opened, left unseen, or with None are costly."""
        self.new, self.new_classes, self.met_set_aside = [], [], False
        self._left, self._opened = limit, opened
        try:
            reference = self.reference(value)
            for node in self.new:
                if issubclass(type(obj := self.objects[node]), type) and is_heap_type(obj):
                    self.new_classes.append(obj)
                else:
                    self.rows[node] = self._row(node, obj)
        except Costly:
            self.discard()
            raise
        except Exception:  # such as a class that cannot be hashed
            self.discard()
            self.objects[id(value)], self.rows[id(value)] = (
                value,
                (table.UNUSABLE, "builtins.value", None, {}),
            )
            return (id(value),)
        if self._has_met_immovable and self.new:
            self._close_libraries_objects()
        return reference

    def discard(self) -> None:
        for node in self.new:
            for known in (self.rows, self._references, self.blocks):
                known.pop(node, None)
            if node in self.stubs:  # a global still refers to it
                self.rows[node] = self.stubs[node]
        self.new, self.new_classes = [], []

    def _spend(self, atoms: int) -> None:
        self._left -= atoms
        if self._left < 0:
            raise Costly

    def reference(self, obj: Any) -> Any:
        cls = type(obj)
        if (
            cls in ATOMS and obj == obj and not (cls is int and is_address(obj))
        ):  # only its identity finds a NaN
            if cls in (str, bytes):
                self._spend(len(obj) // _BYTES)
            return obj
        if (known := self._references.get(node := id(obj))) is not None:
            self.met_set_aside |= node in self.set_aside
            return known
        if cls is tuple and len(obj) < _LONG and all(map(is_brief, obj)):
            self._left -= len(obj)
            return None, obj
        if cls is tuple and ATOMS.issuperset(map(type, obj)) and not any(map(is_address, obj[:_LONG])):
            self._spend(len(obj) + sum(map(sys.getsizeof, obj)) // _BYTES)
            return None, obj
        if cls is namespaces.LAZY_IMPORT:
            return ...
        self.objects[node] = obj
        reference = self._references[node] = self._name(obj, cls) or (node,)
        if len(reference) == 1:
            self.new.append(node)
            self._spend(_ROW)
        return reference

    def plain_function(self, function: FunctionType) -> tuple | None:
        """The name of a function that holds nothing, and stands where its import puts it."""
        module, name = function.__module__, function.__qualname__
        if (
            function.__closure__
            or function.__defaults__
            or function.__kwdefaults__ is not None
            or function.__dict__
        ):
            return None
        code, doc = function.__code__, function.__doc__
        if function.__name__ != code.co_name or not (doc is None or doc in code.co_consts[:1]):
            return None
        if function.__globals__.get(name) is not function and namespaces.find(module, name) is not function:
            return None
        if function.__globals__.get("__file__") != code.co_filename or module not in self.unedited:
            return None
        self.functions.append(function)
        return module, name, code.co_firstlineno

    def known(self, address: int) -> Any:
        """The reference to the object that has this id, if it has been met."""
        return self._references.get(address)

    def _name(self, obj: Any, cls: type) -> tuple | None:
        """How any process finds something that is a library's, a module, or a plain function."""
        if issubclass(cls, ModuleType) or (cls is dict and "__builtins__" in obj and "__name__" in obj):
            names = obj if cls is dict else module_vars(obj)
            home = namespaces.home_of(names) or library_name(obj)
            return (
                (home, "__dict__" if cls is dict else "", None)
                if type(home) is str
                else home and (*home, None)
            )
        if cls is FunctionType and is_program_module(obj.__globals__.get("__name__")):
            return self.plain_function(obj)
        module: Any = None
        name: Any = None
        if issubclass(cls, type):
            module, name = class_module(obj), class_name(obj)
        elif callable(obj):
            attributes = own_attributes(obj)
            is_function = cls in (FunctionType, BuiltinFunctionType)
            module = obj.__module__ if is_function else attributes.get("__module__")
            name = obj.__qualname__ if is_function else attributes.get("__qualname__")
        if is_program_module(module) or is_program_class(cls):
            return None
        if (
            type(module) is type(name) is str
            and (module, name) not in self.patched
            and namespaces.find(module, name) is obj
        ):
            return module, name, None
        if (module, name) in self.patched and (
            cls in (FunctionType, BuiltinFunctionType) or issubclass(cls, type)
        ):
            if cls is not FunctionType or obj.__globals__.get("__name__") == module:
                return module, name, table.UNPATCHED
        if cls not in (tuple, CellType, MethodType) and (held := library_name(obj)):
            if held[0] == "sys" and cls in (list, dict):
                return *held, None
            is_its_own = (
                held[0].lstrip("_").partition(".")[0] == class_module(cls).lstrip("_").partition(".")[0]
            )
            is_fixture = held not in self.patched and held[1] not in made_on_demand(held[0])
            if (
                (is_its_own or callable(obj) or cls in (object, float))
                and is_fixture
                and not kind_of_global(obj)[0]
            ):
                return *held, layout(cls)[0]
            self.shared_with_library.add(id(obj))
        return None

    def _row(self, node: int, obj: Any) -> Row:
        name = layout(type(obj))[0]
        try:
            form = self._form(obj)
            head, parts = FORMS[form].head(obj), FORMS[form].parts(obj)
        except Costly:
            raise
        except Exception:
            form = table.IMMOVABLE
            head, parts = FORMS[form].head(obj), FORMS[form].parts(obj)
        self._has_met_immovable |= form >= table.CHANNEL
        if form == table.FUNCTION:
            self.functions.append(obj)
        if form in (table.BUFFER, table.DATABASE):
            self._spend(len(FORMS[form].content(parts[CONTENT])) // _BYTES)
        if CONTENT in parts:
            self.blocks[node], parts[CONTENT] = parts[CONTENT], None
        self._spend(len(parts))
        return (
            form,
            name,
            head,
            {k: part if is_brief(part) else self.reference(part) for k, part in parts.items()},
        )

    def _form(self, obj: Any) -> int:
        cls = type(obj)
        if cls in _BY_CLASS:
            if cls in (tuple, frozenset):
                self._spend(len(obj))
            return _BY_CLASS[cls]
        if cls is int:
            return table.ADDRESS
        if cls not in _PLAIN_BASES and (form := self._special_form(obj, cls)) is not None:
            return form
        base = layout(cls)[1]
        if base in builtin.CONTAINERS and (length := base.__len__(obj)) >= (2 if base is set else _LONG):
            self._spend(length)
            if (count := builtin.count_plain(obj, self._left)) is not None:
                self._spend(count - length)
                return table.RECORDS
        return table.OBJECT

    def _special_form(self, obj: Any, cls: type) -> int | None:
        if cls in self._plain_classes:
            return None
        if layout(cls)[0] == "_contextvars.ContextVar":
            return table.CONTEXT
        if compiled.RandomGenerator.suits(obj):
            return table.RANDOM
        is_simple = not kinds_of(cls) and not is_library_class(cls)
        if is_simple and is_program_class(cls) and _is_plain(cls) and not is_shared(obj):
            self._plain_classes.add(cls)
            return None
        is_lock = cls in (_thread.LockType, _thread.RLock)
        if not (is_simple and _is_plain(cls)) and not is_lock and not self._opened:
            is_value = class_module(cls).partition(".")[0] in _VALUE_MODULES or is_program_class(cls)
            if not is_value or is_shared(obj):
                if self._opened is None:
                    raise Costly
                self.unopened.add(id(obj))
                return table.UNSEEN
        if is_shared(obj):
            kind = kind_of_global(obj)[0]
            return table.UNUSABLE if kind and kind.otherwise == REFUSED and not kind.carry else table.HANDLE
        if is_a(obj, "numpy", "ndarray"):
            self._spend(0 if obj.base is not None or compiled.Buffer.suits(obj) else obj.nbytes // _BYTES)
        if form := self._form_of_resource(obj):
            return form
        if compiled.Buffer.suits(obj):
            return table.BUFFER
        return None if _is_plain(cls) and not kind_of_global(obj)[0] else table.RECIPE

    def _form_of_resource(self, obj: Any) -> int | None:
        kind = kind_of_global(obj)[0]
        name = kind.name if kind else ""
        if is_a(obj, "torch", "Tensor") and obj.device.type != "cpu":
            return table.DEVICE
        is_storage = is_a(obj, "torch.storage", "UntypedStorage")
        if (is_storage and obj.device.type != "cpu") or (name == "registered" and not self._fix):
            return table.IMMOVABLE
        if name in ("thread event", "thread queue") and (
            _is_plain(type(obj)) or immovable.is_simple_queue(obj)
        ):
            return table.CHANNEL
        if name == "shared array view" or (name == "file" and not obj.closed and obj.writable()):
            return table.HANDLE if self._fix else table.UNCOMPARED
        if is_a(obj, "socket", "socket"):
            return table.HANDLE if self._fix and not _is_connection(obj) else table.UNSEEN
        if name == "database connection":
            return (
                table.UNSEEN
                if not self._fix
                else table.DATABASE
                if immovable.MemoryDatabase.suits(obj)
                else None
            )
        # It wraps one of the program's functions, and what else it holds is its library's business.
        if "__wrapped__" in own_attributes(obj) and is_library_class(type(obj)):
            return table.PARTIAL
        return table.IMMOVABLE if not is_program_class(type(obj)) and _holds_descriptor(obj) else None

    def _close_libraries_objects(self) -> None:
        """Half of a library's bookkeeping is worse than none, so one that cannot move whole stays put."""
        rows, holders = self.rows, defaultdict(list)
        new = [node for node in self.new if node in rows]
        pending = [node for node in new if table.CHANNEL <= rows[node][0] <= table.UNSEEN]
        # The id of an object that is sent becomes that of its copy.
        pending += [n for n in new if rows[n][0] == table.ADDRESS and not self.known(self.objects[n])]
        for node in new:
            for child in filter(None, map(node_of, rows[node][3].values())):
                holders[child].append(node)
                if child in self._immovable:
                    pending.append(node)
        for node in pending:
            if node not in self._immovable:
                self._immovable.add(node)
                pending += holders[node]
        for node in self._immovable.intersection(new):
            form, name, _, parts = rows[node]
            cls = type(self.objects[node])
            if form in (table.OBJECT, table.RECIPE, table.PARTIAL) and not is_program_class(cls):
                if class_module(cls) not in _HOLDER_MODULES:
                    options = constructor_parameters(cls)
                    public = {k: part for k, part in parts.items() if self._is_setting(k, part, options)}
                    if "__wrapped__" in parts and not self._can_be_made(public.get("cache")):
                        del public["cache"]
                    head = FORMS[table.IMMOVABLE].head(self.objects[node])
                    closed = table.UNSEEN if head is None else table.IMMOVABLE
                    is_open = _is_plain(cls) or (form == table.PARTIAL and "cache" in public)
                    rows[node] = (table.PARTIAL, name, head, public) if is_open else (closed, name, head, {})

    def _can_be_made(self, reference: Any) -> bool:
        """Whether a worker that has none of this value can be given all of it."""
        nodes = table.reachable(self.rows, {}, [reference])
        return all(self.rows[node][0] < table.DATABASE for node in nodes)

    def _is_setting(self, key: object, part: Any, options: set[str]) -> bool:
        """What the constructor was given, and what is public. Other flags speak of what did not travel."""
        if type(key) is not str or node_of(part) in self._immovable:
            return False
        is_public = key[:1] not in "_<" or key == "__wrapped__"
        return key.lstrip("_") in options or (is_public and type(part) is not bool)


# Their objects only hold what the program has put into them.
_HOLDER_MODULES = ("builtins", "collections", "types", "argparse", "functools", "_thread", "dataclasses")
# Taking their objects apart is quick and has no effect, so it need not wait until code names them.
_VALUE_MODULES = frozenset(
    "builtins collections datetime decimal enum fractions functools numpy pathlib re typing uuid".split()
)


def _is_connection(socket: Any) -> bool:
    try:
        return bool(socket.getpeername())
    except OSError:
        return socket.fileno() < 0


def _holds_descriptor(obj: object) -> bool:
    return any(
        type(value) is int and value > 2 and not {"fd", "fileno"}.isdisjoint(name.lower().split("_"))
        for name, value in own_attributes(obj).items()
        if type(name) is str
    )
