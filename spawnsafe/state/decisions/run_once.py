"""Run-once flags: which values are one, what each guards, and whether all of that has travelled."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Container
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from spawnsafe.program.actions import (
    ARGUMENT,
    CALL,
    CHANGE,
    DISCARD,
    IMPORT,
    IMPORTED,
    LOAD,
    MUTATORS,
    RETURN,
    STORE,
    TEST,
    Action,
    actions_of,
    branches,
)
from spawnsafe.program.bytecode import nested
from spawnsafe.program.modules import is_program_module, library_name
from spawnsafe.program.namespaces import functions_behind
from spawnsafe.program.ownership import is_installed_module, module_of, module_vars, mro, own_attributes
from spawnsafe.program.reach import CONSTRUCTORS
from spawnsafe.state import table
from spawnsafe.state.decisions.workers_code import Function, WorkersCode, Writes
from spawnsafe.state.outside.patches import HANDLED
from spawnsafe.state.outside.setting import Setting
from spawnsafe.state.table import node_of
from spawnsafe.state.worker.comparison import MISSING

if TYPE_CHECKING:
    from spawnsafe.state.worker.comparison import Path

# What these are called for happens outside the process, or is a setting that workers inherit.
_INPUT_AND_OUTPUT = frozenset(
    "builtins io json logging marshal nt os pathlib pickle posix shutil time".split()
)
# Where these are called for a result, they do nothing else.
_COMPUTING = _INPUT_AND_OUTPUT | frozenset(
    "array collections copy csv dataclasses datetime functools genericpath glob gzip hashlib importlib"
    " itertools math ntpath numpy operator pandas pkg_resources posixpath random re scipy statistics string"
    " struct tempfile thread threading torch uuid".split()
)
_PLAIN_METHODS = MUTATORS | set("acquire close flush mkdir notify_all release seek write".split())
# Without these bounds, a flag in a large program would seem to guard all of it.
_MOST_ACTIONS, _MOST_NAMESAKES = 5000, 4


class RunOnce:
    """The set-ups that the worker's code does only once."""

    def __init__(self, code: WorkersCode) -> None:
        self._code = code
        self._globals = {name: value for (_, name), value in code.reach.globals.items()}
        self.on_condition: set[Path] = set()  # flags that their block sets only if some other test says so
        self._done: dict[tuple, tuple[list, list[Action]]] = {}  # by a branch's first action and length

    def guarded_by(self, path: Path, incomplete: set[int]) -> list[Action]:
        """If this part records that some set-up has been done: what the worker's code does to set it up."""
        node, key = path[-1]
        form, type_name, _, parts = self._code.comparison.rows[node]
        value = parts.get(key, MISSING)
        if form == table.CACHE:
            return self._by_cache(path) if value is None else []
        if type_name == "builtins.set":
            return self._by_set(path)
        is_status = type(value) in (int, str) and type(key) is str and form != table.NAMESPACE
        is_flag = value in (True, False) or (
            is_status and not incomplete.isdisjoint(map(node_of, parts.values()))
        )
        return self._by_flag(path, value) if is_flag else []

    def has_travelled(self, set_up: list[Action], settings: list[Setting], differing: Container) -> bool:
        """Whether the worker has all that a flag stands for, so that the flag can travel too.

        Run again, a set-up would add a second log handler, empty a folder, or undo the parent's later
        changes. `differing` has the names on the paths to all differences.
        """
        written = Writes(set_up).by_name
        is_outside = (self._acts_outside(each, written, differing) for each in set_up)
        return (len(set_up) < _MOST_ACTIONS and not any(is_outside)) or self._only_sets(set_up, settings)

    def only_asks(self, set_up: list[Action], differing: Container) -> bool:
        """Whether its only doubtful actions import installed packages, or call them for a result."""
        written = Writes(set_up).by_name
        outside = (each for each in set_up if self._acts_outside(each, written, differing))
        packages = (self._package_at(each) if each.kind in (CALL, IMPORT) else "" for each in outside)
        return len(set_up) < _MOST_ACTIONS and all(
            each and each not in sys.stdlib_module_names for each in packages
        )

    def _by_flag(self, path: Path, value: object) -> list[Action]:
        """If the code tests this flag, and on one outcome sets it to this value: all that it then does."""
        steps, guarded, is_always_set = self._code.steps(path), [], False
        name, holder = steps[-1][0], self._code.comparison.objects[path[-1][0]]
        for code, namespace in self._code.functions_naming([name]):
            actions = actions_of(code)
            for test in (each for each in actions if each.kind == TEST and each.path[-1] == name):
                for branch in (
                    branches(actions, test) if _may_hold(holder, test.path, code, namespace) else ()
                ):
                    done = self._called_by(branch, namespace)
                    stored = (
                        each.detail.constant for each in Writes(done).to(steps[-1:]) if each.kind == STORE
                    )
                    if any(type(each) is type(value) and each == value for each in stored):
                        guarded += done + self._called_by(_comprehensions_in(code), namespace)
                        is_always_set |= not _may_pass_over(branch, Writes(branch).to(steps[-1:]))
        if not is_always_set:
            self.on_condition.add(path)
        return guarded

    def _by_cache(self, path: Path) -> list[Action]:
        """All that a cached function does, if it takes no arguments."""
        function: Any = self._code.comparison.own_parts.get(path[-1][0], {}).get("<function>")
        is_readable = type(function) is FunctionType and not function.__code__.co_argcount
        return self._called_by(actions_of(function.__code__), function.__globals__) if is_readable else []

    def _by_set(self, path: Path) -> list[Action]:
        """All that a function does if this set lacks a name, where no caller chooses that name."""
        steps = self._code.steps(path)
        name, guarded = next(name for name, _ in reversed(steps) if name), []
        for code, namespace in self._code.functions_naming([name]):
            callers = (a for each, _ in self._code.functions_naming([code.co_name]) for a in actions_of(each))
            arguments = [
                each.detail for each in callers if each.kind == CALL and each.path[-1] == code.co_name
            ]
            if (arguments or not code.co_argcount) and all(
                v.constant is not ... for each in arguments for v in each
            ):
                actions = actions_of(code)
                tests = (each for each in actions if each.kind == TEST and each.path[-1] == name)
                for branch in (branch for test in tests for branch in branches(actions, test)):
                    guarded += self._called_by(branch, namespace) if Writes(branch).to(steps) else []
        return guarded if self._packages_called(guarded) else []

    def _only_sets(self, actions: list[Action], settings: list[Setting]) -> bool:
        """Whether these actions make one of these settings, and call no other installed package."""
        called = {each.path[-1] for each in actions if each.kind in (CALL, STORE)}
        packages = self._packages_called(actions)
        made = {each.module.partition(".")[0] for each in settings if not called.isdisjoint(each.set_by)}
        return bool(made) and not any(map(is_installed_module, packages - made))

    def _acts_outside(self, action: Action, written: dict, differing: Container) -> bool:
        """Whether this action may set up something that no value of the program shows."""
        if not action.path or action.path[:2] in HANDLED:
            return False
        root, name = action.path[0], action.path[-1]
        value = self._globals.get(root, vars(builtins).get(root))
        package = self._package_at(action)
        if root in ("exec", "eval", "__import__"):
            return True
        if action.kind == IMPORT or (action.kind == CALL and package):
            return package not in _COMPUTING  # any other may set itself up as it gives a result
        is_write = action.kind == CHANGE or (action.kind == STORE and len(action.path) > 1)
        if not (is_write or action.kind == DISCARD) or package in _INPUT_AND_OUTPUT:
            return False
        if root == IMPORTED or _is_librarys(value):
            return True
        if is_write:  # what it changes may be inside something that stayed behind
            return (len(action.path) > 2 or bool(package)) and name not in differing
        is_known = name in _PLAIN_METHODS or not written.keys().isdisjoint(action.path)
        return not (is_known or self._meant_by(action.path, self._globals))

    def _package_at(self, action: Action) -> str:
        root = action.path[0]
        return (
            root if action.kind == IMPORT else _package_of(self._globals.get(root, vars(builtins).get(root)))
        )

    def _packages_called(self, actions: list[Action]) -> set[str]:
        """The packages outside the program that these actions reach through a global."""
        roots = {each.path[0] for each in actions if each.kind in (CALL, STORE, CHANGE)}
        homes = (module_of(self._globals[name]) for name in roots if self._globals.get(name) is not None)
        return {str(home).partition(".")[0] for home in homes if not is_program_module(home)} - {"builtins"}

    def _called_by(self, branch: list[Action], namespace: dict) -> list[Action]:
        """These actions, and those of the program's functions that they call, nearest first."""
        if (key := (*map(id, branch[:1]), len(branch))) in self._done:
            return self._done[key][1]
        steps, followed = [(action, namespace) for action in branch], set[int]()
        for action, names in steps:
            for code, home in self._meant_by(action.path, names) if action.kind == DISCARD else ():
                # What it returns is discarded too.
                results = [a for a in actions_of(code) if a.kind == RETURN and a.detail.is_result]
                steps += [(a._replace(kind=DISCARD), home) for a in results if len(steps) < _MOST_ACTIONS]
            if action.kind in (CALL, LOAD) and len(steps) < _MOST_ACTIONS:
                for code, home in self._meant_by(action.path, names):
                    for each in nested(code) if id(code) not in followed else ():
                        followed.add(id(each))
                        steps += [(inner, home) for inner in actions_of(each) if inner.kind != ARGUMENT]
        return self._done.setdefault(key, (branch, [action for action, _ in steps]))[1]

    def _meant_by(self, path: tuple[str, ...], namespace: dict) -> list[Function]:
        """The program's functions that this expression may call. A common method name tells nothing."""
        target: Any = namespace.get(path[0])
        for name in path[1:]:
            target = module_vars(target).get(name)
        if issubclass(type(target), type):
            targets = [vars(base).get(name) for base in mro(target) for name in CONSTRUCTORS]
        elif type(target) is FunctionType and not target.__closure__:  # a wrapper's is found by its name
            targets = [target]
        else:
            names = {path[-1], target.__name__ if type(target) is FunctionType else path[-1]}
            named = self._code.functions_naming(f"def {name}" for name in names)
            nearest = named if len(named) <= _MOST_NAMESAKES else [f for f in named if f[1] is namespace]
            return nearest if len(nearest) <= _MOST_NAMESAKES else []
        functions = (function for each in targets for function in functions_behind(each))
        return [
            (f.__code__, f.__globals__) for f in functions if is_program_module(f.__globals__.get("__name__"))
        ]


def _may_pass_over(branch: list[Action], stores: list[Action]) -> bool:
    """Whether each of these stores depends on a test of something else."""
    tests = [each for each in branch if each.kind == TEST]
    return bool(stores) and all(
        any(test.path != store.path and test.offset < store.offset < test.detail for test in tests)
        for store in stores
    )


def _comprehensions_in(code: CodeType) -> list[Action]:
    """Before Python 3.12 their actions are not among the function's own."""
    return [action for each in nested(code)[1:] if each.co_name[0] == "<" for action in actions_of(each)]


def _package_of(value: object) -> str:
    """The package outside the program that this comes from, or its class does. Plain data has none."""
    is_compiled = type(value) is BuiltinFunctionType
    home = value.__module__ if is_compiled else module_of(value)
    is_data = (
        home in ("builtins", "collections") and not is_compiled and not issubclass(type(value), ModuleType)
    )
    return "" if is_data or is_program_module(home) else str(home).partition(".")[0].lstrip("_")


def _is_librarys(value: object) -> bool:
    """Whether this is a library's module, class or function, or an object that a library holds too."""
    is_definition = issubclass(type(value), (ModuleType, type, FunctionType, BuiltinFunctionType))
    return bool(_package_of(value)) and (is_definition or bool(library_name(value)))


def _may_hold(holder: object, names: tuple[str, ...], code: CodeType, namespace: dict) -> bool:
    """False if this path of the code's leads from a global to a part of some other object."""
    if names[0] in ("", *code.co_freevars):
        return True
    if len(names) == 1:
        return module_vars(holder).get("__name__") == namespace.get("__name__")
    owner: Any = namespace
    for name in names[:-1]:
        owner = (
            owner
            if type(owner) is dict
            else vars(owner)
            if isinstance(owner, type)
            else own_attributes(owner)
        ).get(name, MISSING)
        if owner is MISSING:
            return True
    return owner is holder or any(
        base is holder for base in mro(owner if isinstance(owner, type) else type(owner))
    )
