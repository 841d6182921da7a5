"""Finds where the program has patched other modules. What a library has changed by itself is left out.

The program's code and its mocks only say where to look. What is there is compared like any other value.
"""

from __future__ import annotations

import gc
import sys
from types import FunctionType, ModuleType

from spawnsafe.program.bytecode import may_store, stored_attributes
from spawnsafe.program.modules import is_program_class, is_program_module, library_name, made_on_demand
from spawnsafe.program.namespaces import find
from spawnsafe.program.ownership import ATOMS, class_module, class_name, module_vars, own_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType
    from typing import Any

    Place = tuple[str, str]  # a module, and a dotted path in it

_CHANGING = frozenset("add append extend insert setdefault update".split())
_WRITING = _CHANGING | {"setattr"}
# multiprocessing or a setting sees to these.
HANDLED = {("sys", name) for name in "argv path meta_path modules stdin stdout stderr".split()}
HANDLED |= {("os", "environ"), ("tempfile", "tempdir")}
_patchers: dict[type, int] = {}  # the reference count of each mock class when it last had no instances


def place_of(owner: object, name: object) -> Place | None:
    """How any process finds this attribute of a library's module, class or object."""
    if issubclass(type(owner), ModuleType):
        found: Any = module_vars(owner).get("__name__"), ""
    elif issubclass(type(owner), type):
        found = class_module(owner), class_name(owner)  # type: ignore[arg-type]
    else:
        found = type(owner) not in ATOMS and not is_program_class(type(owner)) and library_name(owner)
        found = None if found and name and found[1] in made_on_demand(found[0]) else found
    if not found or type(name) is not str or is_program_module(found[0]) or find(*found) is not owner:
        return None
    return found[0], ".".join(filter(None, [found[1], name]))


def _is_programs(value: Any) -> bool:
    if type(value) in (staticmethod, classmethod, property):
        value = value.fget if type(value) is property else value.__func__
    if type(value) is FunctionType:
        return is_program_module(value.__globals__.get("__name__"))
    return is_program_class(value if issubclass(type(value), type) else type(value))


def _named_owners(code: CodeType, namespace: dict) -> list[Any]:
    """The libraries' modules, classes and objects that the code reaches through a chain of its names."""
    names = code.co_names
    pending = [namespace[name] for name in names if name in namespace]
    pending += [sys.modules[name] for name in names if name in sys.modules and name not in namespace]
    owners: dict[int, Any] = {}
    for owner in pending:
        if type(owner) not in (*ATOMS, FunctionType) and id(owner) not in owners and place_of(owner, ""):
            owners[id(owner)] = owner
            attributes = vars(owner) if issubclass(type(owner), (type, ModuleType)) else own_attributes(owner)
            pending += [attributes[name] for name in names if name in attributes]
    return list(owners.values())


def _may_write(code: CodeType) -> bool:
    return not _WRITING.isdisjoint(code.co_names) or True in may_store(code)


def _assigned(code: CodeType, namespace: dict) -> Iterator[Place | None]:
    if not (owners := _named_owners(code, namespace)):
        return
    uses_setattr, (stores_attributes, stores_items) = "setattr" in code.co_names, may_store(code)
    stores_items |= not _CHANGING.isdisjoint(code.co_names)
    stored = stored_attributes(code) if stores_attributes else {}
    for owner in owners:
        attributes = vars(owner) if issubclass(type(owner), (type, ModuleType)) else own_attributes(owner)
        for name, receivers in stored.items():
            held = (
                vars(each).get(word) for each in owners if hasattr(each, "__dict__") for word in receivers
            )
            is_local = "" in receivers and name in attributes
            if is_local or any(each is owner for each in (*map(namespace.get, receivers), *held)):
                yield place_of(owner, name)
        for name in code.co_names if stores_items else ():
            if type(attributes.get(name)) in (dict, list, set) and name[0] != "_":
                yield place_of(owner, name)
        for name, value in list(attributes.items()) if uses_setattr else ():
            is_plain = type(value) in ATOMS and name[:1] != "_" and not any(map(_is_text, code.co_consts[1:]))
            if (name in code.co_consts and type(name) is str) or is_plain or _is_programs(value):
                yield place_of(owner, name)


def _is_text(constant: object) -> bool:
    return type(constant) is str and constant.isidentifier()


def _instances(module: str, name: str) -> list[Any]:
    """Each one refers to its class, so the collector is asked only if that count has changed."""
    cls = find(module, name)
    if cls is None or _patchers.get(cls) == sys.getrefcount(cls):
        return []
    found = [each for each in gc.get_referrers(cls) if type(each) is cls]
    _patchers[cls] = 0
    _patchers[cls] = 0 if found else sys.getrefcount(cls)
    return found


def _mocked() -> Iterator[Place | None]:
    """The targets of `unittest.mock` and of pytest's monkeypatch that are patched now."""
    for module in ("unittest.mock", "mock.mock"):
        for patch in _instances(module, "_patch"):
            yield place_of(patch.target, patch.attribute) if "temp_original" in vars(patch) else None
        for patch in _instances(module, "_patch_dict"):
            yield library_name(patch.in_dict) if patch._original is not None else None
    for patcher in _instances("_pytest.monkeypatch", "MonkeyPatch"):
        if not any(class_module(type(target)).startswith("_pytest") for target, _, _ in patcher._setattr):
            yield from (place_of(target, name) for target, name, _ in patcher._setattr)
            yield from (library_name(table) for table, _, _ in patcher._setitem)


def _planted(modules: Iterable[ModuleType]) -> Iterator[Place | None]:
    """The program's functions, however they came there, in builtins and the modules that it imports."""
    imported = {
        id(each): each
        for module in modules
        for each in list(vars(module).values())
        if type(each) is ModuleType
    }
    for module in (sys.modules["builtins"], *imported.values()):
        if not is_program_module(module.__name__):
            for name, value in list(vars(module).items()):
                if type(value) is FunctionType and name[:1] != "_" and _is_programs(value):
                    yield place_of(module, name)


def find_patches(code: Iterable[tuple[list[CodeType], dict]], modules: Iterable[ModuleType]) -> list[Place]:
    """`code` is all of the program's that is known, with its globals."""
    writers = ((each, namespace) for functions, namespace in code for each in functions if _may_write(each))
    places = [*_mocked(), *_planted(modules), *(place for each in writers for place in _assigned(*each))]
    wanted = (place for place in places if place and place not in HANDLED)
    return sorted({place for place in wanted if not place[0].startswith(("_pytest", "spawnsafe"))})
