"""Whether the worker's code writes a part itself, and not just something else of the same name.

`group["lr"] = rate` names a part of `CONFIG` too. It can write that part only if `CONFIG` is ever handed on.
"""

from __future__ import annotations

from itertools import pairwise
from types import CodeType
from typing import TYPE_CHECKING

from spawnsafe.program.actions import CALL, ITEM, LOAD, STORE, Action, actions_of, may_write
from spawnsafe.program.bytecode import operands
from spawnsafe.program.modules import is_program_class
from spawnsafe.program.namespaces import functions_behind, home_of
from spawnsafe.program.ownership import class_attribute, class_name, mro
from spawnsafe.program.reach import ANY_GLOBAL
from spawnsafe.state.workers_code import WorkersCode, Writes, name_of

if TYPE_CHECKING:
    from spawnsafe.state.comparison import Path

_READERS = ("copy", "get", "items", "keys", "values")  # of a dict, which they do not hand on
_READING_HOOKS = ("__getattr__", "__getattribute__", "__getitem__", "__missing__")
_PASSIVE = ("classmethod", "function", "getset_descriptor", "member_descriptor", "staticmethod")
_BY_NAME = frozenset({"setattr", "vars", "__dict__"})


def is_workers_to_set(code: WorkersCode, path: Path) -> bool:
    """Not a part of an argument, which has the parent's values under plain spawn too."""
    return path[-1][0] not in code.comparison.table.with_payload and is_written(code, path)


def is_written(code: WorkersCode, path: Path) -> bool:
    return bool(code.writes(path)) and not is_only_namesake(code, path)


def is_only_namesake(code: WorkersCode, path: Path) -> bool:
    """Whether the code has writes of this name, and all are sure to go elsewhere."""
    steps = code.steps(path)
    is_traced = len(steps) == len(path) and path[-1][0] in code.comparison.own_parts
    if not (is_traced and code.writes(path)):  # as through a library's insides, or to a new object
        return False
    for at, (name, _) in enumerate(steps):
        for function, namespace in code.functions_naming([name]):
            actions = actions_of(function) if name and may_write(function, name) else ()
            for action in Writes(each for each in actions if each.path[-1:] == (name,)).to(steps):
                if _may_land_on(code, path[: at + 1], action, function, namespace):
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
    if action.path[0]:
        return True
    holder, name = comparison.objects[node], name_of(key)
    if action.kind == STORE and _BY_NAME.isdisjoint(function.co_names):
        is_attribute, is_item = name in operands(function, "STORE_ATTR"), name in function.co_consts
        if not (
            is_item if type(holder) is dict else is_attribute or class_attribute(type(holder), "__setitem__")
        ):
            return False
    classes = _classes_with(code, function)
    cls = holder if issubclass(type(holder), type) else type(holder)
    if action.is_on_first and classes and not _is_related(cls, classes):
        return False
    owner = comparison.owner_of(path[0])[0]
    if type(owner) is not str and _is_related(owner, classes):  # it has the class through `self` or `cls`
        return True
    return _is_handed_on(code, path, through_last=action.kind != STORE)


def _classes_with(code: WorkersCode, function: CodeType) -> list[type]:
    """Those of which it is a method that takes `self` or `cls`."""

    def has_it(cls: type) -> bool:
        values = (value for value in vars(cls).values() if type(value) is not staticmethod)
        return any(method.__code__ is function for value in values for method in functions_behind(value))

    return list(filter(has_it, code.reach.classes.values()))


def _is_related(cls: type, others: list[type]) -> bool:
    return any(each in mro(cls) or cls in mro(each) for each in others)


def _is_handed_on(code: WorkersCode, path: Path, *, through_last: bool) -> bool:
    """Whether a variable could come to hold an object on this path. The part itself counts `through_last`."""
    owner = code.comparison.owner_of(path[0])[0]
    keys = [name_of(key) for _, key in (path if through_last else path[:-1])]
    chain = keys if type(owner) is str else [owner.__name__, *keys]
    is_spelled = all(name and not name.startswith("__") for name in chain)
    if not (chain and is_spelled and ANY_GLOBAL.isdisjoint(code.reach.names)):
        return True
    if any(is_variable for _, is_variable in code.steps(path)[1:]):  # a closure has it
        return True
    if any(_runs_code_when_read(type(code.comparison.objects[node])) for node, _ in path):
        return True
    is_dict = type(code.comparison.objects[path[-1][0]]) is dict
    for function, _ in code.functions_naming(chain[:1]):
        if chain[0] in operands(function, "IMPORT_FROM"):
            return True
        for used in _values_used(actions_of(function), is_dict):
            tails = (list(used[at:]) for at, name in enumerate(used) if name == chain[0])
            if any(tail == chain[: len(tail)] for tail in tails):
                return True
    return False


def _runs_code_when_read(cls: type) -> bool:
    """Such code is given the object, although nothing seems to be called."""
    attributes = [item for base in filter(is_program_class, mro(cls)) for item in vars(base).items()]
    return any(
        name in _READING_HOOKS
        or (class_attribute(type(value), "__get__") and class_name(type(value)) not in _PASSIVE)
        for name, value in attributes
    )


def _values_used(actions: list[Action], is_dict: bool) -> list[tuple[str, ...]]:
    """The paths that are loaded for their own sake, and not as a step to more. So is a method's object."""
    loads = [*(each.path for each in actions if each.kind in (LOAD, ITEM)), ()]
    calls = (each.path for each in actions if each.kind == CALL)
    return [
        *(path for path, following in pairwise(loads) if following[:-1] != path),
        *(path[:-1] for path in calls if not (is_dict and path[-1] in _READERS)),
    ]
