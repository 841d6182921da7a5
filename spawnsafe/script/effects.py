"""What a statement of the source does to live objects, following calls into the project's functions."""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType, ModuleType

from spawnsafe.program.namespaces import canonical, functions_behind, globals_of
from spawnsafe.program.ownership import (
    class_attribute,
    class_module,
    definer,
    is_installed_module,
    is_users_file,
    module_vars,
    own_attributes,
)
from spawnsafe.script.writes import CALLS, IN_PLACE, MUTATORS, OUTPUTS, PASSES, Write, writes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.script.reach import Key

    Located = tuple[str, Write]  # with the name of its file

_DEEPEST_CALL = 3
_ONLY_READS = ("assert", "dump", "imshow", "log", "plot", "print", "save", "show", "to_", "write")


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


def follow(module: str, chain: tuple[str, ...]) -> tuple[Key | None, list[object]]:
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


def _writes_to_parameter(value: object, which: int | str, depth: int) -> Iterator[Located]:
    """Where a function changes what it is given, itself or through others of the project."""
    for function in functions_behind(value):
        code, module = function.__code__, canonical(function.__globals__.get("__name__", ""))
        if depth > _DEEPEST_CALL or not is_users_file(code.co_filename):
            continue
        for write in writes_of(code.co_filename):
            role, *names = write.chain[0][1:-1].split() or [""]
            is_it = role == "self" == which or (role == "parameter" and str(which) in names)
            if is_it and code.co_firstlineno in write.first_lines:
                cls = globals_of(module).get(names[0]) if role == "self" and len(write.chain) == 1 else None
                yield from mutations(module, (code.co_filename, write), cls, depth + 1)


def mutations(module: str, located: Located, cls: object, depth: int = 0) -> Iterator[Located]:
    """The writes by which a statement changes its object, of which `cls` is the class if that is known."""
    write = located[1]
    if write.how == PASSES:
        callee, which = write.callee
        if which in OUTPUTS or (which == 0 and callee[-1] in IN_PLACE):
            yield located
        elif found := follow(module, callee)[1]:
            yield from _writes_to_parameter(found[-1], which, depth)
    elif write.how != CALLS or (name := write.callee[0]) in MUTATORS or (name[-1] == "_" != name[0]):
        yield located  # torch ends the names of its in-place methods with an underscore
    elif isinstance(cls, type):
        yield from _writes_to_parameter(class_attribute(cls, name), "self", depth)


def asks_library_for_effect(module: str, write: Write, cls: type) -> bool:
    """As in `model.eval()` and `OmegaConf.update(config, ...)`."""
    if not write.for_effect:
        return False
    if write.how == CALLS:
        name, owner = write.callee[0], definer(cls, write.callee[0])
        homes = [class_module(owner)] if owner else []
    else:
        (callee, which), name = write.callee, write.callee[0][-1]
        key, found = follow(module, callee)
        if which != 0 or key is None or len(found) != 1:
            return False
        homes = [key[0], *(each.__module__ for each in functions_behind(found[0]))]
    return not name.startswith(_ONLY_READS) and any(map(is_installed_module, homes))
