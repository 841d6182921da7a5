"""Finds the code that may have changed a value since a set-up made it. Set up again, it would lack that."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from types import CodeType
from typing import TYPE_CHECKING

from spawnsafe.program.actions import (
    CALL,
    CHANGE,
    MUTATORS,
    RETURN,
    STORE,
    Action,
    actions_of,
    past_main_guard,
)
from spawnsafe.program.bytecode import nested
from spawnsafe.program.namespaces import functions_in, globals_of
from spawnsafe.state.decisions.workers_code import WorkersCode, Writes

if TYPE_CHECKING:
    from spawnsafe.state.worker.comparison import Path


class LaterWrites:
    def __init__(self, code: WorkersCode) -> None:
        self._code = code
        self._functions: list[CodeType] = []

    def by_callers(self, path: Path) -> bool:
        """Whether the lines that led to this worker's start have changed it through its getter."""
        getters = self._getters([path])
        return any(_through(getters, actions) for actions in self._callers(getters))

    def by_anyone(self, paths: list[Path], flag: Path, set_up: list[Action]) -> bool:
        """Whether other code than the set-up writes one of these parts, and does not also reset the flag."""
        steps, getters = [self._code.steps(path) for path in paths], self._getters(paths)
        names = getters.union(name for each in steps for name, _ in each if name)
        functions = map(actions_of, self._naming(names))
        own = {action[:3] for action in set_up}
        for actions in (*self._callers(names), *functions):
            writes = Writes(others := [action for action in actions if action[:3] not in own])
            if _through(getters, others) or any(map(writes.to, steps)):
                if not Writes(actions).to(self._code.steps(flag)[-1:]):
                    return True
        return False

    def sets_by_hand(self, flag: Path, set_up: list[Action]) -> bool:
        """Whether the lines that led here, or a function that they call, set the flag without its set-up."""
        (node, key), steps = flag[-1], self._code.steps(flag)
        names, value = {name for name, _ in steps if name}, self._code.comparison.rows[node][3].get(key)
        functions = self._naming(names)
        callers = list(self._callers(names.union(each.co_name for each in functions)))
        called = {name for actions in callers for name in _called(actions)}
        steps_of_set_up = _called(set_up) - MUTATORS - vars(builtins).keys()
        for actions in (*callers, *(actions_of(each) for each in functions if each.co_name in called)):
            writes = Writes(actions).to(steps)
            if any(each.kind == CHANGE or each.detail.constant in (..., value) for each in writes):
                if steps_of_set_up.isdisjoint(_called(actions)) and set_up[0] not in actions:
                    return True
        return False

    def _getters(self, paths: list[Path]) -> set[str]:
        """The names of the worker's functions that return these parts, or what holds them."""
        names = {name for path in paths for name, _ in self._code.steps(path) if name}
        getters = {
            function.co_name
            for function, _ in self._code.functions_naming(names)
            if any(each.kind == RETURN and each.path[-1] in names for each in actions_of(function))
        }
        owners = (self._code.comparison.owner_of(path[0])[0] for path in paths if "__new__" in getters)
        return getters.union(owner.__name__ for owner in owners if type(owner) is not str)

    def _callers(self, names: set[str]) -> Iterator[list[Action]]:
        """What each has done so far; for a top level, under its main guard."""
        for code, offset in self._code.comparison.table.callers.items():
            actions = [] if names.isdisjoint(code.co_names) else actions_of(code)
            yield [action for action in past_main_guard(actions) if action.offset <= offset]

    def _naming(self, names: set[str]) -> list[CodeType]:
        """The program's functions that use one of these names."""
        if not self._functions:
            comparison = self._code.comparison
            modules = set(comparison.module_names.values()) - comparison.table.libraries
            functions = (function for module in modules for function in functions_in(globals_of(module)))
            self._functions = [code for function in functions for code in nested(function.__code__)]
        return [each for each in self._functions if not names.isdisjoint(each.co_names)]


def _through(getters: set[str], actions: list[Action]) -> bool:
    writes = (each.path for each in actions if each.kind in (STORE, CHANGE))
    return any(path[0] == "" and not getters.isdisjoint(path[1:2]) for path in writes)


def _called(actions: list[Action]) -> set[str]:
    return {each.path[-1] for each in actions if each.kind == CALL}
