"""Matches the writes in the source with the live names that a worker reads."""

from __future__ import annotations

import ast
import sys
from collections import deque
from collections.abc import Iterator

from spawnsafe.kinds.by_value import is_code
from spawnsafe.program.ownership import (
    ATOMS,
    class_module,
    frames,
    lineage,
    module_vars,
)
from spawnsafe.program.reimport import script_path, source_of, top_level
from spawnsafe.program.syntax import words
from spawnsafe.script import project
from spawnsafe.script.effects import asks_library_for_effect, follow, mutations
from spawnsafe.script.writes import ANY, IN_PLACE, MUTATORS, REBINDS, Write, writes_of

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
    def __init__(
        self, filename: str, write: Write, *, rebinds: bool = False, suspected: bool = False
    ) -> None:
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
            key, passed = (
                (None, []) if write.chain[0].startswith("<parameter") else follow(module, write.chain)
            )
            if key is None:
                continue
            if len(passed) == 1 and (
                write.how == REBINDS or (key[1] == ANY and any(mutations(module, (filename, write), None)))
            ):
                named = (
                    [k for k, v in reads.items() if not is_code(v)]
                    if key[1] == ANY
                    else by_name.get(key[1], [])
                )
                keys = [each for each in named if _is_within(each[0], key[0])]
                on_import = keys and write.function and _runs_only_on_import(filename, write.function)
                change = None if on_import else Change(filename, write, rebinds=True)
            else:
                changed = passed[:-1] if write.how == REBINDS else passed
                keys = [each for value in changed for each in by_value.get(id(value), ())]
                counts = keys and not is_never_copied(changed[-1])
                change = _mutation(module, filename, write, type(passed[-1])) if counts else None
            if change:
                for each in keys:
                    found.setdefault(each, []).append(change)
    return found


def _mutation(module: str, filename: str, write: Write, cls: type) -> Change | None:
    """The statement gets the blame, unless all that it does is make a method fill something in."""
    inner = list(mutations(module, (filename, write), cls))
    if inner:
        return Change(*inner[0]) if all(each.on_demand for _, each in inner) else Change(filename, write)
    return Change(filename, write, suspected=True) if asks_library_for_effect(module, write, cls) else None


def _is_within(owner: Any, written: Any) -> bool:
    """`cls.x = ...` in a base class may set it on any subclass."""
    return written in lineage(owner) if issubclass(type(owner), type) else owner == written
