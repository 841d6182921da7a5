"""Whether the worker's code changes an object by handing it to a function, as in `heappush(QUEUE, item)`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FunctionType
from typing import TYPE_CHECKING

from spawnsafe.program.actions import CALL, CHANGE, IN_PLACE, Action, Value, actions_of, changed_parameters
from spawnsafe.program.ownership import class_module
from spawnsafe.state.decisions.workers_code import WorkersCode, Writes, name_of
from spawnsafe.state.table import DEVICE, RECIPE, node_of

if TYPE_CHECKING:
    from spawnsafe.state.worker.comparison import Path

# These change their first argument, or the object that they are called on. So do torch's, which end in "_".
_FUNCTIONS = frozenset(
    "copyto fill_diagonal heapify heappop heappush heappushpop heapreplace insort insort_left insort_right"
    " next shuffle".split()
)
_METHODS = frozenset(
    "difference_update intersection_update move_to_end rotate subtract symmetric_difference_update truncate"
    " write writelines".split()
)
_KEYWORDS = ("file", "out")
_DATA_MODULES = ("_io", "array", "builtins", "collections", "itertools", "numpy", "torch")
_FIXED = (tuple, frozenset, type, FunctionType)
_DEEPEST = 3


def is_changed_by_call(code: WorkersCode, path: Path) -> bool:
    """Only a container, buffer or iterator that the worker's import has made too counts."""
    rows, objects = code.comparison.rows, code.comparison.objects
    if rows[node_of(rows[path[-1][0]][3].get(path[-1][1])) or path[-1][0]][0] >= DEVICE:
        return False
    for at, ((holder, key), (node, _)) in enumerate(pairwise(path), 1):
        cls, name = type(objects[node]), name_of(key)
        if cls in _FIXED or class_module(cls) not in _DATA_MODULES or not name:
            continue
        if at > 2 and path[at - 2][1] == "__defaults__":
            function = objects[path[at - 2][0]]
            if id(function) in code.reach.objects and _changes_default(code, function, objects[node]):
                return True
        functions = code.functions_naming([name]) if rows[holder][0] != RECIPE else ()
        given = (each for function, _ in functions for each in _changed_arguments(code, function, _DEEPEST))
        actions = (Action(0, CHANGE, each.path) for each in given if each.path[-1] == name)
        if Writes(actions).to(code.steps(path[:at])):
            return True
    return False


def _changes_default(code: WorkersCode, function: FunctionType, default: object) -> bool:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    changed = _changed_parameters(code, function.__code__, _DEEPEST)
    return any(each is default and name in changed for name, each in defaults)


def _changed_parameters(code: WorkersCode, function: CodeType, depth: int) -> set[str]:
    handed_on = _changed_arguments(code, function, depth - 1) if depth else []
    return changed_parameters(function) | {each.parameter for each in handed_on if each.path == ("",)}


def _changed_arguments(code: WorkersCode, function: CodeType, depth: int) -> list[Value]:
    if (key := (function, depth)) not in code.changed_arguments:
        found = [Value(each.path) for each in actions_of(function) if each.kind == IN_PLACE]
        calls = (each for each in actions_of(function) if each.kind == CALL)
        code.changed_arguments[key] = found + [
            each for call in calls for each in _changed_by(code, call, depth)
        ]
    return code.changed_arguments[key]


def _changed_by(code: WorkersCode, call: Action, depth: int) -> Iterator[Value]:
    name, arguments = (
        call.path[-1],
        [each._replace(path=("",)) if each.is_result else each for each in call.detail],
    )
    by_keyword = {each.keyword: each for each in arguments if each.keyword}
    if callees := [each for each, _ in code.functions_naming([f"def {name}"])]:
        for callee in callees:
            names = [each for each in callee.co_varnames[: callee.co_argcount] if each not in ("self", "cls")]
            given = (
                dict(zip(names, (each for each in arguments if not each.keyword), strict=False)) | by_keyword
            )
            yield from (given[each] for each in given.keys() & _changed_parameters(code, callee, depth))
        return
    is_in_place = name.endswith("_") and not name.startswith("_")
    if len(call.path) > 1 and (name in _METHODS or is_in_place):
        yield Value(call.path[:-1])
    if name in _FUNCTIONS or (is_in_place and call.path[-2:-1] == ("init",)):
        yield from arguments[:1]
    yield from (by_keyword[each] for each in _KEYWORDS if each in by_keyword)
