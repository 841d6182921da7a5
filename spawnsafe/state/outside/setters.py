"""Finds what the program has set by calling a library's setter, such as `torchvision.set_image_backend`.

A setter is called for its effect, and does nothing but store its arguments, or one constant, in its library.
Once a worker has those values, it is as if it had made the call. Of any other function that cannot be
said: it may have started a thread or a device, and its flags must stay the worker's own.
"""

from __future__ import annotations

import builtins
import sys
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType

from spawnsafe.program.bytecode import nested, returns_nothing
from spawnsafe.program.modules import is_program_module
from spawnsafe.program.namespaces import functions_behind
from spawnsafe.program.ownership import ATOMS, class_attribute, module_of, module_vars, mro, own_attributes
from spawnsafe.state.outside import calls
from spawnsafe.state.outside.library import SETTINGS
from spawnsafe.state.outside.patches import place_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType
    from typing import Any

    from spawnsafe.state.outside.patches import Place

    Callee = tuple[FunctionType, Any]  # with the class or object of which it is a method

_DATA: tuple[Any, ...] = (*ATOMS, dict, list, set)
# A setter may call these, to check or convert what it is given.
_PLAIN_METHODS = frozenset(name for cls in _DATA for name in vars(cls))
_PLAIN_MODULES = frozenset(
    "builtins contextvars genericpath inspect ntpath posixpath re typing warnings".split()
)
_NOT_PLAIN = frozenset("__import__ delattr eval exec globals open print setattr super vars".split())
_MOST_NAMES, _MOST_HELPERS = 30, 8
_IN_TABLE = {(each.module.partition(".")[0], name) for each in SETTINGS for name in each.set_by}


def find_setters(code: Iterable[tuple[list[CodeType], dict]]) -> tuple[dict[Place, set[str]], set[Place]]:
    """Where the setters that this code of the program's calls store their values, each with their names.

    Then the keys of its other calls that seem to set up a library.
    """
    found: dict[Place, set[str]] = {}
    others = set()
    for functions, namespace in code:
        names = set().union(*[each.co_names for each in functions])
        for name, (function, owner) in _candidates(names, namespace):
            is_short = len(function.__code__.co_names) < _MOST_NAMES and returns_nothing(function.__code__)
            places = _stored_by(function, owner) if is_short and function.__name__ != "__init__" else ()
            if places and any(_calls(each, name, for_effect=True) for each in functions):
                for place in places:
                    found.setdefault(place, set()).add(name)
            elif calls.seems_to_set_up(name) and (owner is None or place_of(owner, "")):
                if (key := calls.key_of(name, function)) and any(_calls(each, name) for each in functions):
                    others.add(key)
    return found, others


def _candidates(names: set[str], namespace: dict) -> Iterator[tuple[str, Callee]]:
    """The libraries' functions to which a chain of these names leads."""
    steps: list[tuple[Any, str, Any]] = [
        (None, name, namespace[name]) for name in names.intersection(namespace)
    ]
    steps += [(None, name, sys.modules[name]) for name in names if name in sys.modules]
    seen = set()
    for owner, name, value in steps:
        is_own = type(value) in ATOMS or (type(value) is FunctionType and value.__globals__ is namespace)
        if is_own or id(value) in seen or not _is_librarys(module_of(value)):
            continue
        seen.add(id(value))
        if callee := _callee(owner, value):
            if not _is_in_table(name, callee[0]):
                yield name, callee
        else:
            start = class_attribute(value, "__init__") if issubclass(type(value), type) else None
            if type(start) is FunctionType and name.islower() and not _is_in_table(name, start):
                yield name, (start, None)  # a class that is used as a function, or in `with`
            holders = mro(value if issubclass(type(value), type) else type(value))
            tables = (module_vars(value) or own_attributes(value), *map(vars, holders))
            steps += [(value, each, table[each]) for table in tables for each in table.keys() & names]


@lru_cache(maxsize=1 << 12)
def _is_librarys(module: object) -> bool:
    """multiprocessing and the test runner set each process up for itself."""
    return (
        type(module) is str
        and not module.startswith(("multiprocess", "spawnsafe", "_pytest", "pytest"))
        and not is_program_module(module)
    )


def _is_in_table(name: str, function: FunctionType) -> bool:
    package = str(function.__module__).partition(".")[0]
    return not _IN_TABLE.isdisjoint([(package, name), (package, function.__name__)])


def _attribute(owner: Any, name: str) -> object:
    """Without running a descriptor."""
    if issubclass(type(owner), type):
        return class_attribute(owner, name)
    attributes = module_vars(owner) or own_attributes(owner)
    return attributes[name] if name in attributes else class_attribute(type(owner), name)


def _callee(owner: object, value: object) -> Callee | None:
    """The function behind this attribute. A method that is taken from its class has no object to store to."""
    is_unbound = issubclass(type(owner), type) and type(value) not in (classmethod, staticmethod)
    if is_unbound or type(value) is property or not (functions := list(functions_behind(value))):
        return None
    is_method = type(value) is not staticmethod and not issubclass(type(owner), ModuleType)
    return functions[-1], owner if is_method else None


def _calls(code: CodeType, name: str, *, for_effect: bool = False) -> bool:
    """Not before a main guard, as the worker's import makes those calls too."""
    from spawnsafe.program.actions import CALL, DISCARD, IMPORTED, actions_of, past_main_guard

    actions = past_main_guard(actions_of(code)) if name in code.co_names else ()
    kinds = [DISCARD] if for_effect else [DISCARD, CALL]
    return any(each.kind in kinds and each.path[-1] in (name, IMPORTED) for each in actions)


def _stored_by(function: FunctionType, owner: object) -> set[Place]:
    """Where the function and its helpers store values. Nowhere, if they may do anything else."""
    from spawnsafe.program.actions import ARGUMENT, CALL, CHANGE, IMPORT, STORE, actions_of

    actions = actions_of(function.__code__)
    is_switch = [each.kind for each in actions if each.path and each.path[0]] == [STORE]
    if not (is_switch or any(each.kind == ARGUMENT for each in actions)):
        return set()  # what it stores is the library's own bookkeeping
    stored, callees = [], [(function, owner)]
    for function, owner in callees:
        for action in (each for code in nested(function.__code__) for each in actions_of(code)):
            if action.kind == IMPORT or len(callees) > _MOST_HELPERS:
                return set()
            if action.kind not in (CALL, CHANGE, STORE):
                continue
            holder, name, value = _follow(action.path, function, owner)
            if action.kind != CALL:
                stored.append((holder, name))
            elif name == action.path[-1] and (helper := _callee(holder, value)):
                is_new = all(helper[0] is not known for known, _ in callees)
                callees += [helper] if is_new and not _is_plain(name, value) else []
            elif not _is_plain(action.path[-1], value):
                return set()
    places = {place_of(holder, name) for holder, name in stored}
    return set() if None in places else places  # type: ignore[return-value]


def _follow(path: tuple[str, ...], function: FunctionType, owner: object) -> tuple[Any, str, object]:
    """The last attribute on this path, short of a container's items: its holder, its name and its value."""
    if path[0]:
        holder, name = sys.modules.get(function.__globals__.get("__name__", "")), path[0]
        value = function.__globals__.get(name, vars(builtins).get(name))
    else:  # a variable, which in a method is taken for `self`
        holder, name, value = None, "", owner
    for step in path[1:]:
        found = _attribute(value, step)
        if issubclass(type(value), _DATA) and type(found) in (type(None), MethodDescriptorType):
            break
        holder, name, value = value, step, found
    return holder, name, value


def _is_plain(name: str, value: Any) -> bool:
    """Whether a call only checks or converts data. `value` is the callee, or the data that has it."""
    if issubclass(type(value), _DATA):
        return name in _PLAIN_METHODS
    if issubclass(type(value), type) and issubclass(value, BaseException):
        return True
    if type(value) is MethodDescriptorType:
        value = value.__objclass__
    home = value.__module__ if type(value) is BuiltinFunctionType else module_of(value)
    return (str(home).lstrip("_") in _PLAIN_MODULES or name == "fspath") and name not in _NOT_PLAIN
