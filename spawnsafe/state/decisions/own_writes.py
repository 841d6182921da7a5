"""Whether the worker's code writes a part itself, and not just something else of the same name.

`group["lr"] = rate` names a part of `CONFIG` too. It can write that part only if `CONFIG` is ever handed on.
"""

from __future__ import annotations

from itertools import pairwise
from types import CodeType
from typing import TYPE_CHECKING, Any

from spawnsafe.program.actions import ALIAS, ITEM, LOAD, STORE, Action, actions_of
from spawnsafe.program.bytecode import operands
from spawnsafe.program.namespaces import functions_behind, home_of
from spawnsafe.program.ownership import class_attribute, mro
from spawnsafe.program.reach import ANY_GLOBAL
from spawnsafe.state.decisions.changes_by_calls import is_changed_by_call
from spawnsafe.state.decisions.workers_code import WorkersCode, Writes, name_of
from spawnsafe.state.table import OBJECT, RECORDS, node_of

if TYPE_CHECKING:
    from spawnsafe.state.table import Row
    from spawnsafe.state.worker.comparison import Path

_READERS = ("copy", "get", "items", "keys", "values")  # of a dict, which they do not hand on
_DATA = (OBJECT, RECORDS)
_BY_NAME = frozenset({"setattr", "vars", "__dict__"})


def is_workers_to_set(code: WorkersCode, path: Path) -> bool:
    """Not a part of an argument, which has the parent's values under plain spawn too."""
    is_argument = path[-1][0] in code.comparison.table.with_payload
    return not is_argument and (is_written(code, path) or is_changed_by_call(code, path))


def is_written(code: WorkersCode, path: Path) -> bool:
    return bool(code.writes(path)) and not is_only_namesake(code, path)


def is_only_namesake(code: WorkersCode, path: Path) -> bool:
    """Whether the code has writes of this name, and all are sure to go elsewhere."""
    steps = code.steps(path)
    is_traced = len(steps) == len(path) and path[-1][0] in code.comparison.own_parts
    if not (is_traced and code.writes(path)):  # as through a library's insides, or to a new object
        return False
    for at, (name, _) in enumerate(steps):
        for action, function in code.writers_of(name) if name else ():
            if Writes([action]).to(steps) and _may_land_on(code, path[: at + 1], action, *function):
                return False
    return True


def _may_land_on(code: WorkersCode, path: Path, action: Action, function: CodeType, namespace: dict) -> bool:
    (node, key), comparison = path[-1], code.comparison
    if len(action.path) == 1:  # a variable
        if action.path[0] in (*function.co_freevars, *function.co_cellvars):
            return str(key).startswith("<closure")
        # A container may have been imported from the module that this path starts in.
        return node in comparison.module_names and (
            action.kind != STORE or home_of(namespace) == comparison.module_names[node]
        )
    if action.path[0] or (len(path) > 1 and action.path[-2] == name_of(path[-2][1])):
        return True  # it spells out the holder
    holder, name = comparison.objects[node], name_of(key)
    if action.kind == STORE and _BY_NAME.isdisjoint(function.co_names):
        is_attribute, is_item = name in operands(function, "STORE_ATTR"), name in function.co_consts
        has_items = class_attribute(type(holder), "__setitem__")
        if not (is_item if type(holder) is dict else is_attribute or has_items):
            return False
    if action.is_on_first and (classes := _classes_with(code, function)):
        if set(classes).isdisjoint(mro(type(holder))) and not _is_class_among(holder, classes):
            return False
    return _is_handed_on(code, path, through_last=action.kind != STORE)


def _classes_with(code: WorkersCode, function: CodeType) -> list[type]:
    """Those of which it is a method that takes `self` or `cls`."""

    def has_it(cls: type) -> bool:
        values = (value for value in vars(cls).values() if type(value) is not staticmethod)
        return any(method.__code__ is function for value in values for method in functions_behind(value))

    return list(filter(has_it, code.reach.classes.values()))


def _is_class_among(holder: Any, classes: list[type]) -> bool:
    """Whether it is a class that a class method of one of these may be given."""
    return issubclass(type(holder), type) and any(
        each in mro(holder) or holder in mro(each) for each in classes
    )


def _is_handed_on(code: WorkersCode, path: Path, *, through_last: bool) -> bool:
    """False only if this is the one way to the part's holder, and the code never stops short on it.

    With `through_last`, the part itself counts as the holder.
    """
    comparison, steps = code.comparison, path if through_last else path[:-1]
    nodes = [node_of(comparison.rows[node][3].get(key)) or 0 for node, key in steps]
    chain = [name_of(key) for _, key in steps]
    is_spelled = chain and all(chain) and all(comparison.rows.get(node, [0])[0] in _DATA for node in nodes)
    if not (is_spelled and path[0][0] in comparison.module_names and ANY_GLOBAL.isdisjoint(code.reach.names)):
        return True
    if any(code.ways_to(node) != {name} for node, name in zip(nodes, chain, strict=True)):
        return True
    for function, _ in code.functions_naming(chain[:1]):
        if chain[0] in operands(function, "IMPORT_FROM"):
            return True
        for used in _values_used(actions_of(function)):
            tails = (used[at:] for at, name in enumerate(used) if name == chain[0])
            if any(_stops_short(tail, chain, [comparison.rows[node] for node in nodes]) for tail in tails):
                return True
    return False


def _stops_short(used: tuple[str, ...], chain: list, rows: list[Row]) -> bool:
    """Whether this expression gives an object on the chain, or a method or property that has it."""
    shared = next((at for at, pair in enumerate(zip(used, chain, strict=False)) if pair[0] != pair[1]), None)
    shared = min(len(used), len(chain)) if shared is None else shared
    if shared == len(used):
        return True
    (_, type_name, _, parts), step = rows[shared - 1], used[shared]
    is_only_read = type_name == "builtins.dict" and step in _READERS and shared == len(chain)
    return not (is_only_read or step in parts or (step,) in parts)


def _values_used(actions: list[Action]) -> list[tuple[str, ...]]:
    """The paths that are loaded for their own sake, and not as a step to more."""
    loads = [*(each.path for each in actions if each.kind in (LOAD, ITEM, ALIAS)), ()]
    return [path for path, following in pairwise(loads) if following[:-1] != path]
