"""What the code that has reached a worker reads and writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from spawnsafe.program.actions import (
    CHANGE,
    STORE,
    Action,
    actions_of,
    may_write,
)
from spawnsafe.program.bytecode import nested, stored_attributes, usage_of
from spawnsafe.program.modules import is_program_class, is_program_module
from spawnsafe.program.namespaces import functions_behind
from spawnsafe.program.ownership import module_of, mro
from spawnsafe.program.reach import CONSTRUCTORS, Reach
from spawnsafe.state import table
from spawnsafe.state.forms.builtin import is_cached_property
from spawnsafe.state.outside.setting import Setting
from spawnsafe.state.worker.comparison import Comparison

if TYPE_CHECKING:
    from spawnsafe.state.worker.comparison import Path

Steps = list[tuple[str | None, bool]]  # each name on a path, and whether it is a variable
Function = tuple[CodeType, dict]  # with its globals


def name_of(key: Any) -> str | None:
    """What code would call this part."""
    if type(key) is tuple:
        return key[0] if list(map(type, key)) == [str] else None
    return key.removeprefix("<closure ").removesuffix(">")


class Writes:
    """The names that some actions store to, and those of the containers that they change."""

    def __init__(self, actions: Iterable[Action]) -> None:
        self.by_name: dict[str, list[Action]] = {}
        for action in actions:
            if action.kind in (STORE, CHANGE):
                self.by_name.setdefault(action.path[-1], []).append(action)

    def to(self, steps: Steps) -> list[Action]:
        """The actions that write a part."""
        return [
            action
            for (above, _), (name, is_variable) in zip([(None, False), *steps], steps, strict=False)
            for action in self.by_name.get(name or "", ())
            if (action.path[0] != "" if is_variable else len(action.path) > 1)
            and (len(action.path) != 2 or action.path[0] in ("", above) or above is None)
        ]


class WorkersCode:
    """The code that has reached this worker so far."""

    def __init__(self, reach: Reach, comparison: Comparison) -> None:
        self.reach, self.comparison = reach, comparison
        self._writers: dict[str, list[tuple[Action, Function]]] = {}
        self.judged: set[tuple[int, Any]] = set()  # differences that one of their paths has been warned of
        self.changed_arguments: dict[tuple[CodeType, int], list[Any]] = {}  # see `changes_by_calls`
        self._ways: dict[int | None, list[str | None]] = {}
        self._index: dict[object, list[Function]] = {}

    def steps(self, path: Path) -> Steps:
        rows = self.comparison.rows
        return [
            (
                name_of(key),
                type(key) is str and (key.startswith("<closure") or node in self.comparison.module_names),
            )
            for node, key in path
            if rows[node][0] != table.RECIPE
        ]

    def functions_naming(self, names: Iterable[str | None]) -> list[Function]:
        """Those that use one of these for a name or a string. "def f" finds the functions named `f`."""
        if not self._index:
            index = self._index = defaultdict(list)
            for outer, namespace in self.reach.code.values():
                for code in nested(outer):
                    function, texts = (code, namespace), [c for c in code.co_consts if type(c) is str]
                    for name in {f"def {code.co_name}", *code.co_names, *code.co_freevars, *texts}:
                        index[name].append(function)
        groups = [self._index[name] for name in names if name in self._index]
        return groups[0] if len(groups) == 1 else list({id(f): f for group in groups for f in group}.values())

    def ways_to(self, node: int) -> set[str | None]:
        """The names under which an object is held. None stands for each holder beyond one, but modules."""
        if not self._ways:
            modules, held = set(self.comparison.table.modules.values()), set()
            for holder, row in self.comparison.rows.items():
                for key, reference in row[3].items():
                    if child := table.node_of(reference):
                        is_again = child in held or (holder not in modules and child in self._ways)
                        self._ways.setdefault(child, []).append(None if is_again else name_of(key))
                        held.update([] if holder in modules else [child])
        return set(self._ways.get(node, ()))

    def writers_of(self, name: str) -> list[tuple[Action, Function]]:
        """The actions that store to this name or change what it stands for, each with its function."""
        if name not in self._writers:
            functions = (each for each in self.functions_naming([name]) if may_write(each[0], name))
            self._writers[name] = [
                (action, function)
                for function in functions
                for action in Writes(actions_of(function[0])).by_name.get(name, ())
            ]
        return self._writers[name]

    def writes(self, path: Path) -> list[Action]:
        steps = self.steps(path)
        names = filter(None, dict(steps))
        return Writes(action for name in names for action, _ in self.writers_of(name)).to(steps)

    def library_writes(self, path: Path) -> bool:
        """Whether a method that is called on a library's object, such as `register`, writes this part."""
        rows = self.comparison.rows
        child = table.node_of(rows[path[-1][0]][3].get(path[-1][1]))
        if child and rows[child][0] == table.DEVICE:  # `to` replaces it, but with the same values
            return False
        for at, (node, _) in enumerate(path[1:], 1):
            bases = [b for b in mro(type(self.comparison.objects[node])) if not is_program_class(b)]
            methods = {name: each for base in reversed(bases) for name, each in vars(base).items()}
            called, actions = list(self.reach.names.intersection(methods) - CONSTRUCTORS), []
            for name in called:
                for code in (function.__code__ for function in functions_behind(methods[name])):
                    called += [each for each in code.co_names if each in methods and each not in called]
                    actions += actions_of(code)
            if Writes(actions).to(self.steps(path[at:])):
                return True
        return False

    def can_make(self, path: Path) -> bool:
        node, key = path[-1]
        if self.comparison.rows[node][0] == table.CACHE or is_cached_property(
            self.comparison.objects[node], key
        ):
            return True
        if node in self.comparison.module_names and "__getattr__" in self.comparison.rows[node][3]:
            return True
        # To put something into a connection is not to make one.
        child = table.node_of(self.comparison.rows[node][3].get(key))
        own_name = name_of(key) if child and self.comparison.rows[child][0] >= table.CHANNEL else None
        return any(
            each.path[-1] != own_name if each.kind == CHANGE else each.detail.constant is ...
            for each in self.writes(path)
        )

    def loads(self, name: str, *, anywhere: bool = False) -> bool:
        """Whether this code reads the global; with `anywhere`, also constructors that it does not call."""
        classes = self.reach.classes.values() if anywhere else ()
        methods = (f for cls in classes for each in vars(cls).values() for f in functions_behind(each))
        if any(name in usage_of(each.__code__).reads for each in methods):
            return True
        return any(name in usage_of(code).reads for code, _ in self.functions_naming([name]))

    def uses(self, setting: Setting) -> bool:
        """Whether the code names anything of the setting's package."""
        package = setting.module.partition(".")[0].lstrip("_")
        if package == "builtins":
            return self.loads(setting.set_by[0])
        homes = {*map(module_of, self.reach.globals.values()), *self.reach.names}
        wrappers = (each for each in self.reach.globals.values() if type(each) is FunctionType)
        homes.update(each.__globals__.get("__name__") for each in wrappers)  # a decorator's
        is_used = any(_is_of(package, home) for home in homes)
        return is_used and (not setting.read_by or self._names_any([*setting.read_by, *setting.set_by]))

    def sets(self, setting: Setting) -> bool:
        if setting.is_patch:
            name = setting.set_by[0]
            return any(name in stored_attributes(code) for code, _ in self.functions_naming([name]))
        package = setting.module.partition(".")[0]
        ours = {name for (_, name), value in self.reach.globals.items() if _is_of(package, module_of(value))}
        users = (code for code, _ in self.functions_naming([package, *ours]))
        names = {name for code in users for name in code.co_names}
        for each in self.reach.objects.values():  # a library's own, as an initializer or a DataLoader's loop
            if type(each) is FunctionType and not is_program_module(each.__module__):
                if _is_of(package, each.__module__) or package in each.__code__.co_names:
                    names.update(each.__code__.co_names, [each.__name__])
        return not names.isdisjoint(setting.set_by)

    def _names_any(self, names: list[str]) -> bool:
        return any(name in self.reach.names or self.loads(name) for name in names)


def _is_of(package: str, module: object) -> bool:
    return type(module) is str and module.partition(".")[0].lstrip("_") == package
