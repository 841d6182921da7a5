"""Matches the writes in the source with the live names that a worker reads."""

from __future__ import annotations

import ast
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType

from spawnsafe.kinds.by_value import is_code
from spawnsafe.program.namespaces import canonical, functions_behind, globals_of
from spawnsafe.program.ownership import (
    ATOMS,
    class_attribute,
    class_module,
    definer,
    frames,
    is_installed_module,
    is_users_file,
    lineage,
    module_vars,
    own_attributes,
)
from spawnsafe.program.reimport import script_path, source_of, top_level
from spawnsafe.program.syntax import words
from spawnsafe.script import project
from spawnsafe.script.writes import ANY, CALLS, IN_PLACE, MUTATORS, OUTPUTS, PASSES, REBINDS, Write, writes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.script.reach import Key

_BUILTIN_CONTAINERS = (dict, list, set, bytearray, deque)
_WRITING_WORDS = MUTATORS | IN_PLACE | {"setattr", "globals", "vars"}
# Their state moves on with every use, and the parent's would be no better than the worker's own.
_NEVER_COPIED = (
    "random",
    "_random",
    "numpy.random",
    "logging",
    "loguru",
    "torch._C.Generator",
    "os._Environ",
)


class Change:
    def __init__(self, filename: str, write: Write, rebinds: bool, suspected: bool) -> None:
        self.filename, self.write, self.rebinds = filename, write, rebinds
        self.suspected = suspected  # a library is called, whose code is not read

    def is_in(self, functions: set[tuple[str, int]]) -> bool:
        return any((self.filename, line) in functions for line in self.write.first_lines)


def is_never_copied(value: object) -> bool:
    names = (f"{class_module(base)}.{base.__name__}." for base in lineage(type(value)))
    return any(name.startswith(f"{prefix}.") for name in names for prefix in _NEVER_COPIED)


def _is_mutable(value: object) -> bool:
    return type(value) not in ATOMS and not is_code(value) and not is_never_copied(value)


def _candidates(reads: dict[Key, object]) -> Iterator[tuple[str, str]]:
    """Only modules whose bytecode could hold such a write are worth parsing."""
    data = {name: value for (_, name), value in reads.items() if not is_code(value)}
    objects = {
        name
        for name, value in data.items()
        if _is_mutable(value) and type(value) not in (*_BUILTIN_CONTAINERS, tuple)
    }
    everything = {name for _, name in reads}
    for module, namespace in project.modules().items():
        if (filename := source_of(module)) and (
            module == "__main__"
            or any(
                not everything.isdisjoint(usage.rebinds)
                or not objects.isdisjoint(usage.names)
                or "setattr" in usage.names
                or (
                    (usage.stores or not _WRITING_WORDS.isdisjoint(usage.names))
                    and not data.keys().isdisjoint(usage.names)
                )
                for usage in project.summary(module, namespace).usages
            )
        ):
            yield module, filename


def _root(module: str, name: str) -> tuple[Any, str | None]:
    """The owner in which a chain starts, and the first name to look up in it."""
    if name == "<globals>":
        return module, None
    if name.startswith("<self "):
        return globals_of(module).get(name[6:-1]), None
    if not name.startswith("<import "):
        return module, name
    target, package = name[8:-1], globals_of(module).get("__package__") or ""
    if dots := len(target) - len(target.lstrip(".")):
        target = ".".join(filter(None, [package.rsplit(".", dots - 1)[0], target[dots:]]))
    return canonical(target), None


def _follow(module: str, chain: tuple[str, ...]) -> tuple[Key | None, list[object]]:
    """The last name of a module or class on the chain, and the objects that the chain passes from there."""
    owner, first = _root(module, chain[0])
    key = None
    passed: list[Any] = []
    for name in ([first] if first else []) + list(chain[1:]):
        if passed:
            if issubclass(type(passed[-1]), (type, FunctionType)):
                owner, passed = passed[-1], []
            elif issubclass(type(passed[-1]), ModuleType):
                owner, passed = canonical(module_vars(passed[-1]).get("__name__", "")), []
            else:
                passed.append(own_attributes(passed[-1]).get(name))
                continue
        if owner is None or not issubclass(type(owner), (str, type, FunctionType)):
            return None, []
        key = owner, name
        passed = [_look_up(owner, name)]
    return key, passed


def _look_up(owner: Any, name: str) -> object:
    if issubclass(type(owner), type):
        return class_attribute(owner, name)
    return (globals_of(owner) if type(owner) is str else vars(owner)).get(name)


def _writes_to_parameter(function: object, which: int | str | None, depth: int = 0) -> bool:
    """Whether a function changes what it is given, itself or through others of the project."""
    if type(function) is not FunctionType or depth > 3:
        return False
    code, module = function.__code__, canonical(function.__globals__.get("__name__", ""))
    if not is_users_file(code.co_filename):
        return False
    for write in writes_of(code.co_filename):
        root = write.chain[0][1:-1].split()
        is_it = (root[:1] == ["self"] and which == "self") or (
            root[:1] == ["parameter"] and str(which) in root[1:]
        )
        if is_it and code.co_firstlineno in write.first_lines and not write.on_demand:
            if write.how not in (CALLS, PASSES) or write.callee[0] in MUTATORS:
                return True
            if write.how == PASSES and _passes_to_writer(module, write, depth + 1):
                return True
            if write.how == CALLS and len(write.chain) == 1 and root[0] == "self":
                cls = globals_of(module).get(root[1])
                if isinstance(cls, type) and _method_writes(cls, write.callee[0], depth + 1):
                    return True
    return False


def _method_writes(cls: type, name: str, depth: int = 0) -> bool:
    return any(
        _writes_to_parameter(each, "self", depth) for each in functions_behind(class_attribute(cls, name))
    )


def _passes_to_writer(module: str, write: Write, depth: int = 0) -> bool:
    callee, which = write.callee
    found = _follow(module, callee)[1]
    return bool(found) and any(
        _writes_to_parameter(each, which, depth) for each in functions_behind(found[-1])
    )


def _mutates(module: str, write: Write, target: object) -> bool:
    if write.how == PASSES:
        callee, which = write.callee
        return which in OUTPUTS or (which == 0 and callee[-1] in IN_PLACE) or _passes_to_writer(module, write)
    if write.how != CALLS:
        return True
    method = write.callee[0]
    return (
        method in MUTATORS
        or (method.endswith("_") and not method.startswith("_"))
        or _method_writes(type(target), method)
    )


def _asks_library_for_effect(module: str, write: Write, target: object) -> bool:
    """As in `model.eval()` and `OmegaConf.update(config, ...)`."""
    if not write.for_effect:
        return False
    if write.how == CALLS:
        owner = definer(type(target), write.callee[0])
        return owner is not None and is_installed_module(class_module(owner))
    callee, which = write.callee
    key, found = _follow(module, callee)
    if which != 0 or key is None or len(found) != 1:
        return False
    homes = [each.__module__ for each in functions_behind(found[0])]
    return any(map(is_installed_module, [key[0], *homes]))


def _runs_only_on_import(filename: str, function: ast.FunctionDef) -> bool:
    """As in `def _init(): global STARTED; ...`, called once from the top level or not at all."""
    name, top = function.name, top_level(filename)
    if function.decorator_list or function not in top.imported or name in project.mentioned_names():
        return False
    script = module_vars(sys.modules["__main__"]).get("__file__")
    if not script or any(
        name in words(node)
        for node in (top_level(script).guarded if script_path() else [top_level(script).tree])
    ):
        return False
    calls = {id(node.func) for node in top.imported if isinstance(node, ast.Call)}
    stored = any(getattr(node, "id", None) == name and id(node) not in calls for node in top.imported)
    return not stored and all(frame.f_code.co_name != name for frame in frames(sys._getframe()))


def find_changes(reads: dict[Key, object]) -> dict[Key, list[Change]]:
    by_value: dict[int, list[Key]] = {}
    by_name: dict[str, list[Key]] = {}
    for read, value in reads.items():
        by_name.setdefault(read[1], []).append(read)
        if _is_mutable(value):
            by_value.setdefault(id(value), []).append(read)
    found: dict[Key, list[Change]] = {}
    for module, filename in _candidates(reads):
        for write in writes_of(filename):
            if write.chain[0].startswith("<parameter"):
                continue
            key, passed = _follow(module, write.chain)
            if key is None:
                continue
            rebinds = len(passed) == 1 and (
                write.how == REBINDS or (key[1] == ANY and _mutates(module, write, None))
            )
            suspected = False
            if rebinds:
                named = (
                    [k for k, v in reads.items() if not is_code(v)]
                    if key[1] == ANY
                    else by_name.get(key[1], [])
                )
                keys = [each for each in named if _is_within(each[0], key[0])]
                if keys and write.function and _runs_only_on_import(filename, write.function):
                    continue
            else:
                changed = passed[:-1] if write.how == REBINDS else passed
                keys = [each for value in changed for each in by_value.get(id(value), ())]
                if not keys or is_never_copied(changed[-1]):
                    continue
                suspected = not _mutates(module, write, passed[-1])
                if suspected and not _asks_library_for_effect(module, write, passed[-1]):
                    continue
            for each in keys:
                found.setdefault(each, []).append(Change(filename, write, rebinds, suspected))
    return found


def _is_within(owner: Any, written: Any) -> bool:
    """`cls.x = ...` in a base class may set it on any subclass."""
    return written in lineage(owner) if issubclass(type(owner), type) else owner == written
