"""Run-once flags: which values are one, what each guards, and whether all of that has travelled."""

from __future__ import annotations

from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from spawnsafe.program.actions import (
    CALL,
    CHANGE,
    DISCARD,
    IMPORTED,
    LOAD,
    MUTATORS,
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
from spawnsafe.state.comparison import MISSING
from spawnsafe.state.outside.setting import Setting
from spawnsafe.state.table import node_of
from spawnsafe.state.workers_code import Function, Path, WorkersCode, Writes

# What these are called for happens outside the process, or is a setting that workers inherit.
_INPUT_AND_OUTPUT = frozenset("builtins io json logging marshal nt os pickle posix shutil time".split())
_PLAIN_METHODS = MUTATORS | set("acquire close flush mkdir notify_all release seek write".split())
_MOST_FOLLOWED, _MOST_NAMESAKES = 100, 4  # or in a large program a flag would seem to guard all of it


class RunOnce:
    """The set-ups that the worker's code does only once."""

    def __init__(self, code: WorkersCode) -> None:
        self._code = code
        self._globals = {name: value for (_, name), value in code.reach.globals.items()}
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

    def has_travelled(self, set_up: list[Action], settings: list[Setting], *, loads_data: bool) -> bool:
        """Whether the worker has all that a flag stands for, so that the flag can travel too.

        Run again, it would add a second log handler, or load data afresh that the parent has changed since.
        """
        return (loads_data and not self._acts_outside(set_up)) or self._only_sets(set_up, settings)

    def _by_flag(self, path: Path, value: object) -> list[Action]:
        """If the code tests this flag, and on one outcome sets it to this value: all that it then does."""
        steps, guarded = self._code.steps(path), []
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
                        guarded += done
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

    def _acts_outside(self, actions: list[Action]) -> bool:
        """Whether these actions may set up something in a library, which no value of the program shows."""
        written = Writes(actions).by_name
        for action in actions:
            root, name = action.path[:1], action.path[-1:]
            if action.kind == DISCARD and root in (("",), (IMPORTED,)):
                is_own = name[0] in _PLAIN_METHODS or not written.keys().isdisjoint(action.path)
                if root == (IMPORTED,) or not (is_own or self._meant_by(action.path, {})):
                    return True
            elif action.kind in (DISCARD, CHANGE) or (action.kind == STORE and len(action.path) > 1):
                if _is_librarys_state(self._globals.get(root[0])):
                    return True
        return False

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
            if action.kind in (CALL, LOAD) and len(followed) < _MOST_FOLLOWED:
                for code, home in self._meant_by(action.path, names):
                    for each in nested(code) if id(code) not in followed else ():
                        followed.add(id(each))
                        steps += [(inner, home) for inner in actions_of(each)]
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


def _is_librarys_state(value: object) -> bool:
    """Whether a call through this value may change a library in this process alone."""
    home = value.__module__ if type(value) is BuiltinFunctionType else module_of(value)
    if is_program_module(home) or str(home).partition(".")[0].lstrip("_") in _INPUT_AND_OUTPUT:
        return False
    is_definition = issubclass(type(value), (ModuleType, type, FunctionType, BuiltinFunctionType))
    return is_definition or bool(library_name(value))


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
