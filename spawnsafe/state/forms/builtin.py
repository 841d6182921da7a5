"""The forms of Python's own objects. None of the program's hooks run.

An object's parts are a dict. A string key is an attribute, and a tuple is an item or a position.
A key in angle brackets is a part that the object is made from, and that cannot be changed in place.
"""

from __future__ import annotations

import _thread
import gc
import marshal
import sys
from collections import OrderedDict, deque
from functools import lru_cache, partial
from itertools import chain, islice, repeat
from types import CellType, FunctionType, MemberDescriptorType, ModuleType

from spawnsafe.kinds.kind import Unmovable
from spawnsafe.program import namespaces
from spawnsafe.program.ownership import (
    ATOMS,
    MAIN_NAMES,
    class_attribute,
    class_module,
    class_name,
    is_heap_type,
    module_vars,
    mro,
    own_attributes,
)
from spawnsafe.state.forms.fields import model_defaults, set_model_default
from spawnsafe.state.outside.library import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Parts = dict[Any, Any]

CONTENT = ()  # the key of data that travels as one block of bytes
CONTAINERS = (OrderedDict, dict, list, set, deque)
_CLASS_SCOPE = "<closure __classdict__>"  # of the function that gives its annotations, from Python 3.14
SCALARS = (str, int, float, bytes)
_IMPORTERS = frozenset(
    f"__{name}__" for name in "name package loader spec file cached builtins path warningregistry".split()
) | {"__annotations__", "__annotate__", "__conditional_annotations__", namespaces.STAND_IN}
_INTERPRETERS = frozenset(
    "__dict__ __weakref__ __module__ __slotnames__ __slots__ __abstractmethods__ _abc_impl"
    " __annotations_cache__ __firstlineno__ __static_attributes__".split()
)


def is_fixed(key: object) -> bool:
    return type(key) is str and key[:1] == "<"


def is_cached_property(obj: object, key: object) -> bool:
    """Whether this attribute hides a descriptor other than a method, which would make it again."""
    cls = type(class_attribute(type(obj), key) if type(key) is str else None)
    is_lazy = is_heap_type(cls) and class_attribute(cls, "__get__") and not class_attribute(cls, "__set__")
    return class_name(cls) == "cached_property" or bool(is_lazy and class_module(cls) != "functools")


def _layout(cls: type) -> tuple[str, Any, dict[str, Any], list[str]]:
    """Its name in any process, its built-in base, its slots, and the attributes that never travel."""
    members = {name: each for base in reversed(mro(cls)) for name, each in vars(base).items()}
    slots = {
        name: each
        for name, each in members.items()
        if type(each) is MemberDescriptorType and name not in ("__dict__", "__weakref__")
    }
    return (
        f"{namespaces.canonical(class_module(cls))}.{class_name(cls)}",
        next((base for base in (*CONTAINERS, *SCALARS, _thread._local) if issubclass(cls, base)), None),
        slots,
        [name for name, each in members.items() if class_name(type(each)) == "per_process"],
    )


layout: Callable[[type], tuple[str, Any, dict[str, Any], list[str]]] = lru_cache(maxsize=1 << 12)(_layout)


class Form:
    """An object that cannot be seen into. It only matches the worker's own of the same type and head."""

    def is_in_place(self, obj: Any) -> bool:
        """If not, an object that differs anywhere inside is made anew."""
        return True

    def head(self, obj: Any) -> Any:
        """Plain data that two objects must have in common to be the same one."""

    def parts(self, obj: Any) -> Parts:
        return {}

    def make(self, head: Any, fixed: Parts) -> Any:
        raise Unmovable("it cannot be moved to another process")

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        """Replaces the old parts. Those that stay are never missing, as other threads may be reading."""

    def content(self, value: Any) -> Any:
        """The bytes that stand for the CONTENT part, without a copy if that can be helped."""
        return value

    def revive(self, data: memoryview) -> Any:
        return data

    def holds(self, value: Any, data: memoryview) -> bool:
        own, step = memoryview(self.content(value)), 1 << 20
        chunks = range(0, len(data), step)
        return len(own) == len(data) and all(
            bytes(own[a : a + step]) == bytes(data[a : a + step]) for a in chunks
        )

    def checksum(self, value: Any) -> int:
        """For explain mode, which samples what is large."""
        import zlib

        data = memoryview(self.content(value))
        starts = range(0, len(data), (1 << 16) * (1 + (len(data) >> 24)))
        return len(data) + sum(zlib.crc32(data[at : at + (1 << 16)], at) for at in starts)


def _update(table: Any, new: dict, old: Any, base: Any = dict) -> None:
    for key, value in new.items():
        base.__setitem__(table, key, value)
    for key in [key for key in old if key not in new]:
        base.pop(table, key, None)


class Object(Form):
    """A container, or an instance whose state is all in its attributes."""

    def head(self, obj: Any) -> Any:
        cls = type(obj)
        if cls is not dict and hasattr(type(cls), "__members__"):  # no Enum member is taken for another
            return own_attributes(obj).get("_name_")
        return vars(deque)["maxlen"].__get__(obj) if issubclass(cls, deque) else None

    def _table(self, obj: Any) -> dict:
        if issubclass(type(obj), _thread._local):
            return _thread._local.__getattribute__(obj, "__dict__")
        return own_attributes(obj)

    def parts(self, obj: Any) -> Parts:
        cls = type(obj)
        _, base, slots, private = layout(cls)
        parts: Parts = {"<class>": cls}
        if cls is not base or base is _thread._local:
            parts.update(
                (name, each) for name, each in dict.copy(self._table(obj)).items() if type(name) is str
            )
            for name in private:
                parts.pop(name, None)
            for name, slot in slots.items():
                try:
                    parts[name] = slot.__get__(obj)
                except AttributeError:
                    continue
        if base in SCALARS:
            parts["<value>"] = base.__getnewargs__(obj)[0]
        elif base in CONTAINERS:
            parts.update(self._items(obj, base))
        return parts

    def _items(self, obj: Any, base: Any) -> Any:
        if not issubclass(base, dict):
            return zip(zip(range(sys.maxsize)), list(base.__iter__(obj)), strict=False)
        items = list(base.items(obj))
        if all(type(key) is str or _is_same_everywhere(key) for key, _ in items):
            return (((key,), value) for key, value in items)
        return (((at, side), item[side]) for at, item in enumerate(items) for side in (0, 1))

    def make(self, head: Any, fixed: Parts) -> Any:
        cls = fixed["<class>"]
        builtin = next(each for each in mro(cls) if type(vars(each).get("__new__")) is type(len))
        obj = builtin.__new__(cls, *[fixed["<value>"]] if "<value>" in fixed else [])
        if issubclass(cls, deque):
            deque.__init__(obj, (), head)
        return obj

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        _, base, slots, _ = layout(type(obj))
        if type(obj) is not base or base is _thread._local:
            named = {key: value for key, value in parts.items() if type(key) is str and not is_fixed(key)}
            for name, slot in slots.items():
                if name in named:
                    slot.__set__(obj, named.pop(name))
                elif name in old:
                    slot.__delete__(obj)
            _update(self._table(obj), named, old)
        if base in CONTAINERS:
            items = {key: value for key, value in parts.items() if type(key) is tuple}
            _refill(obj, base, items[CONTENT] if CONTENT in items else _contents(items, base))


def _is_same_everywhere(key: Any) -> bool:
    """Whether any process finds an item under an equal key. Otherwise items are matched by position."""
    if type(key) is tuple:
        return all(map(_is_same_everywhere, key))
    return type(key) in ATOMS and key == key and not is_address(key)


def _contents(items: Parts, base: type) -> Any:
    if not issubclass(base, dict):
        return list(items.values())
    return {
        (key[0] if len(key) == 1 else items[key[0], 0]): value
        for key, value in items.items()
        if key[1:] != (0,)
    }


def _refill(obj: Any, base: Any, contents: Any) -> None:
    if base is list:
        list.__setitem__(obj, slice(None), contents)
    elif base in (set, deque):
        base.clear(obj)
        (set.update if base is set else deque.extend)(obj, contents)
    else:
        if not ATOMS.issuperset(map(type, contents)) or not all(map(_same, base.keys(obj), contents)):
            base.clear(obj)  # for the order, and for keys whose hash has changed
        _update(obj, contents, list(base.keys(obj)), base)


def _same(first: object, second: object) -> bool:
    return type(first) is type(second) and first == second


class Records(Object):
    """A long container of plain data, which compiled code can copy whole."""

    def _items(self, obj: Any, base: Any) -> Any:
        if issubclass(base, dict):
            return [(CONTENT, dict(OrderedDict.items(obj)) if base is OrderedDict else dict.copy(obj))]
        return [(CONTENT, (set if base is set else list)(base.__iter__(obj)))]

    def content(self, value: Any) -> Any:
        return marshal.dumps(list(value) if type(value) is set else value)  # marshal would sort a set

    def revive(self, data: memoryview) -> Any:
        return marshal.loads(data)

    def holds(self, value: Any, data: memoryview) -> bool:
        if count_plain(value, sys.maxsize, unshared=False) is None:
            return False
        if type(value) is set:
            return value == set(marshal.loads(data))
        # Version 2 writes equal data alike, whichever of its strings are shared.
        return marshal.dumps(value, 2) == marshal.dumps(marshal.loads(data), 2)

    def checksum(self, value: Any) -> int:
        import zlib

        rows = islice(value.items() if type(value) is dict else value, 0, None, 1 + len(value) // 200_000)
        try:  # a sum, as the order of a set, and of a dict made from one, follows string hashes
            written = map(marshal.dumps, rows, repeat(2))
            return sum(map(zlib.crc32, written, range(sys.maxsize) if type(value) is list else repeat(0)))
        except ValueError:
            return -1


def count_plain(container: Any, limit: int, *, unshared: bool = True) -> int | None:
    """How much it holds, up to the limit. None unless all is plain data that nothing else refers to."""
    base = layout(type(container))[1]
    level = list(
        chain(dict.keys(container), dict.values(container))
        if issubclass(base, dict)
        else base.__iter__(container)
    )
    count = 0
    for _ in range(50):
        classes = set(map(type, level))
        if not classes <= ATOMS | {list, dict, tuple, set} or any(map(is_address, level[:2])):
            return None
        count += len(level)
        if not classes.isdisjoint((str, bytes)):
            count += sum(map(sys.getsizeof, level[::16])) // 4
        if count > limit or classes <= ATOMS:
            return count
        level = [each for each in level if type(each) not in ATOMS]
        if unshared and _most_references([each for each in level if type(each) is not tuple]) > _UNSHARED:
            return None
        dicts = [each for each in level if type(each) is dict]
        level = list(chain(chain.from_iterable(level), chain.from_iterable(map(dict.values, dicts))))
        del dicts
    return None


def _most_references(objects: list) -> int:
    return max(map(sys.getrefcount, objects), default=0)


_UNSHARED = _most_references([[]]) + 2  # its container, and the level


@lru_cache(maxsize=1)
def mapped_ranges() -> list[range]:
    try:
        with open("/proc/self/maps", "rb") as maps:
            return [range(*(int(end, 16) for end in line.split()[0].split(b"-"))) for line in maps]
    except OSError:
        return []


def is_address(value: object) -> bool:
    """Whether this is a number that means something only here, as `id` and `get_ident` give."""
    if type(value) is not int or not 1 << 32 <= value < 1 << 48:
        return False
    return value == _thread.get_ident() or (value >= 1 << 44 and any(value in r for r in mapped_ranges()))


class Namespace(Form):
    """A module, a class or a library's settings. Each of its names is settled on its own."""

    def parts(self, obj: Any) -> Parts:
        if type(obj) is Library:
            return obj.read()
        if issubclass(type(obj), ModuleType):
            names = namespaces.globals_of(module_vars(obj)["__name__"]).copy()
            return {name: value for name, value in names.items() if name not in _IMPORTERS}
        names = {
            name: value
            for name, value in vars(obj).copy().items()
            if name not in _INTERPRETERS and type(value) is not MemberDescriptorType and type(name) is str
        }
        names |= model_defaults(obj)
        names["__name__"] = _class_part(obj, "__name__")
        if (bases := _class_part(obj, "__bases__")) != (object,):
            names["__bases__"] = tuple(layout(base)[0] for base in bases)
        if subclasses := type.__subclasses__(obj):
            names["__subclasses__"] = tuple(subclasses)
        if "_abc_impl" in vars(obj) and (registry := sys.modules["_abc"]._get_dump(obj)[0]):
            names["__registered__"] = tuple(
                sorted(filter(None, (each() for each in registry)), key=class_name)
            )
        return names

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        if type(obj) is Library:
            obj.write(parts)
            return
        if issubclass(type(obj), ModuleType):
            for table in (namespaces.globals_of(module_vars(obj)["__name__"]), module_vars(obj)):
                _update(table, parts, old)
            return
        for name in old.keys() - parts.keys() & vars(obj).keys():
            type.__delattr__(obj, name)
        for name, value in parts.items():
            if name == "__registered__":
                for cls in value:
                    sys.modules["_abc"]._abc_register(obj, cls)
            elif name in model_defaults(obj):
                set_model_default(obj, name, value)
            elif name != "__subclasses__" and not (name == "__bases__" and type(value[0]) is str):
                type.__setattr__(obj, name, value)


def _class_part(cls: type, name: str) -> Any:
    return vars(type)[name].__get__(cls)


class Function(Form):
    def head(self, obj: Any) -> Any:
        return obj.__code__

    def parts(self, obj: Any) -> Parts:
        cells = zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
        parts, names = {f"<closure {name}>": cell for name, cell in cells}, obj.__globals__
        if cell := parts.get(_CLASS_SCOPE):  # a class's real dict, which must be written through the class
            scope, used = (gc.get_referents(cell) or [()])[0], obj.__code__.co_names
            parts[_CLASS_SCOPE] = CellType({name: scope[name] for name in used if name in scope})
        if (
            obj.__code__.co_filename[:1] == "<"
            and names.get("__name__") in sys.modules
            and not namespaces.home_of(names)
        ):
            from spawnsafe.program.bytecode import usage_of

            # Generated code with a copy of a module's globals, of which it needs few.
            parts |= {
                f"<global {name}>": names[name]
                for name in sorted(usage_of(obj.__code__).reads & names.keys())
            }
        else:
            parts["<globals>"] = names
        for name in ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"):
            parts[name] = getattr(obj, name)
        if "<locals>" in obj.__qualname__ or obj.__module__ in MAIN_NAMES:  # an import may not make it
            parts |= _annotations(obj)
        return parts | vars(obj)

    def make(self, head: Any, fixed: Parts) -> Any:
        names = {key[8:-1]: each for key, each in fixed.items() if key.startswith("<global ")}
        return FunctionType(
            head, fixed.get("<globals>", names), closure=tuple(fixed.values())[: len(head.co_freevars)]
        )

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        for name in old.keys() - parts.keys():
            vars(obj).pop(name, None)
        for name, value in parts.items():
            if not is_fixed(name):
                setattr(obj, name, value)


def _annotations(function: Any) -> Parts:
    """From Python 3.14 they are a function, which is not called here."""
    name = "__annotate__" if sys.version_info >= (3, 14) else "__annotations__"
    value = getattr(function, name)
    is_in_class = "__classdict__" in getattr(getattr(value, "__code__", None), "co_freevars", ())
    return {name: value} if value and not is_in_class else {}


class Cell(Form):
    def parts(self, obj: Any) -> Parts:
        try:
            return {(None,): obj.cell_contents}
        except ValueError:
            return {}

    def make(self, head: Any, fixed: Parts) -> Any:
        return CellType()

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        if parts:
            obj.cell_contents = parts[None,]
        elif old:
            del obj.cell_contents


class ContextVariable(Form):
    def head(self, obj: Any) -> Any:
        return obj.name

    def parts(self, obj: Any) -> Parts:
        import contextvars

        context = contextvars.copy_context()
        parts: Parts = {(None,): context[obj]} if obj in context else {}
        try:
            return parts | {"<default>": contextvars.Context().run(obj.get)}
        except LookupError:
            return parts

    def make(self, head: Any, fixed: Parts) -> Any:
        import contextvars

        return contextvars.ContextVar(head, **{"default": fixed["<default>"]} if fixed else {})

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        from contextvars import Token

        if (None,) in parts:
            token = obj.set(parts[None,])
            if token.old_value is Token.MISSING:
                self._unset[obj] = token
        elif obj in self._unset:
            obj.reset(self._unset.pop(obj))

    def __init__(self) -> None:
        self._unset: dict = {}


class Cache(Form):
    """An `lru_cache`. Entries can only be put in by calls, so a new wrapper is called with the answers."""

    def is_in_place(self, obj: Any) -> bool:
        return False

    def head(self, obj: Any) -> Any:
        return obj.cache_info().maxsize, vars(obj)["cache_parameters"]()["typed"]

    def parts(self, obj: Any) -> Parts:
        held = gc.get_referents(obj)
        at = max(at for at, each in enumerate(held) if type(each) is object)  # the mark before keywords
        table, function, mark = held[at - 2 : at + 1]
        (maxsize, typed), links = self.head(obj), held[: at - 2]
        keys = set(map(id, table))
        entries = list(table.items()) if maxsize is None else _linked(links, keys)
        parts: Parts = {"<function>": function, **vars(obj)}
        del parts["cache_parameters"]
        for number, (key, result) in enumerate(entries):
            parts[number, 0], parts[number, 1] = _arguments(key, mark, typed), result
        return parts

    def make(self, head: Any, fixed: Parts) -> Any:
        # Until it is filled the partial gives the answers. Then it adds no frame to the function's calls.
        return lru_cache(*head)(partial(fixed["<function>"]))

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        inner = obj.__wrapped__
        state = inner.__reduce__()[2]
        for key, call in parts.items():
            if type(key) is tuple and key[1] == 0 and (key[0], 1) in parts:
                inner.__setstate__((lambda *_, __result=parts[key[0], 1], **__: __result, (), {}, None))
                obj(*call[0], **dict(call[1]))
        inner.__setstate__(state)
        vars(obj).update(
            {key: value for key, value in parts.items() if type(key) is str and not is_fixed(key)}
        )


def _linked(links: list, keys: set[int]) -> list[tuple]:
    """A bounded cache shows the collector each key and then its result, oldest first."""
    remaining = iter(links)
    return [(key, next(remaining)) for key in remaining if id(key) in keys]


def _arguments(key: Any, mark: object, typed: bool) -> tuple:
    words = list(key) if type(key) is tuple else [key]
    at = next((at for at, word in enumerate(words) if word is mark), None)
    if at is None:
        return tuple(words[: len(words) // (1 + typed)]), ()
    pairs = words[at + 1 : at + 1 + 2 * ((len(words) - 1 - at * (1 + typed)) // (2 + typed))]
    return tuple(words[:at]), tuple(zip(pairs[::2], pairs[1::2], strict=True))
