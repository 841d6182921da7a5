"""What stays the worker's own although the parent's differs. It depends on what the worker's code does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from spawnsafe.program.actions import (
    CALL,
    CHANGE,
    DISCARD,
    IMPORTED,
    LOAD,
    MUTATORS,
    RETURN,
    STORE,
    TEST,
    Action,
    actions_of,
    branches,
    may_write,
)
from spawnsafe.program.bytecode import nested, stored_attributes, usage_of
from spawnsafe.program.modules import is_program_class, is_program_module, library_name
from spawnsafe.program.namespaces import functions_behind
from spawnsafe.program.ownership import is_installed_module, module_of, module_vars, mro, own_attributes
from spawnsafe.program.reach import CONSTRUCTORS, Reach
from spawnsafe.state import table
from spawnsafe.state.comparison import MISSING, Comparison
from spawnsafe.state.forms import is_cached_property
from spawnsafe.state.outside.setting import Setting
from spawnsafe.state.table import node_of

Path = tuple[tuple[int, Any], ...]
Steps = list[tuple[str | None, bool]]  # each name on a path, and whether it is a variable
Function = tuple[CodeType, dict]  # with its globals
_MAKE_DESCRIPTORS = frozenset(
    "open dup pipe pipe2 openpty mkstemp fileno eventfd memfd_create detach".split()
)
_DESCRIPTOR_MODULES = frozenset({"os", "fcntl", "mmap"})
_USE_DESCRIPTORS = frozenset(
    "read write close fsync fdopen fstat lseek pread pwrite writev ftruncate flock lockf ioctl mmap".split()
)
# What these are called for happens outside the process, or is a setting that workers inherit.
_INPUT_AND_OUTPUT = frozenset("builtins io json logging marshal nt os pickle posix shutil time".split())
_PLAIN_METHODS = MUTATORS | set("acquire close flush mkdir notify_all release seek write".split())
_MOST_FOLLOWED, _MOST_NAMESAKES = 100, 4  # or in a large program a flag would seem to guard all of it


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
        self._writes: dict[str, list[Action]] = {}
        self.judged: set[tuple[int, Any]] = set()  # differences that one of their paths has been warned of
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
        """Those that have one of these names, or use it for a global, an attribute or a string."""
        if not self._index:
            index = self._index = defaultdict(list)
            for outer, namespace in self.reach.code.values():
                for code in nested(outer):
                    function, texts = (code, namespace), [c for c in code.co_consts if type(c) is str]
                    for name in {code.co_name, *code.co_names, *code.co_freevars, *texts}:
                        index[name].append(function)
        return list({id(each): each for name in names for each in self._index.get(name, ())}.values())

    def writes(self, path: Path) -> list[Action]:
        steps = self.steps(path)
        names = [name for name in dict(steps) if name]
        for name in names - self._writes.keys():
            writers = (code for code, _ in self.functions_naming([name]) if may_write(code, name))
            self._writes[name] = Writes(a for code in writers for a in actions_of(code)).by_name.get(name, [])
        return Writes(each for name in names for each in self._writes[name]).to(steps)

    def library_writes(self, path: Path) -> bool:
        """Whether a method that is called on a library's object, such as `register`, writes this part."""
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

    def guarded_by(self, path: Path, value: object) -> list[Action]:
        """If the code tests this flag, and on one outcome sets it to this value: all that it then does."""
        steps, guarded = self.steps(path), []
        name, holder = steps[-1][0], self.comparison.objects[path[-1][0]]
        for code, namespace in self.functions_naming([name]):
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

    def run_once_by_cache(self, path: Path) -> list[Action]:
        """All that a cached function does, if it takes no arguments."""
        function: Any = self.comparison.own_parts.get(path[-1][0], {}).get("<function>")
        is_readable = type(function) is FunctionType and not function.__code__.co_argcount
        return self._called_by(actions_of(function.__code__), function.__globals__) if is_readable else []

    def run_once_by_set(self, path: Path) -> list[Action]:
        """All that a function does if this set lacks a name, where no caller chooses that name."""
        steps = self.steps(path)
        name, guarded = next(name for name, _ in reversed(steps) if name), []
        for code, namespace in self.functions_naming([name]):
            callers = (a for each, _ in self.functions_naming([code.co_name]) for a in actions_of(each))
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

    def only_sets(self, actions: list[Action], settings: list[Setting]) -> bool:
        """Whether these actions make one of these settings, and call no other installed package."""
        called = {each.path[-1] for each in actions if each.kind in (CALL, STORE)}
        packages = self._packages_called(actions)
        made = {each.module.partition(".")[0] for each in settings if not called.isdisjoint(each.set_by)}
        return bool(made) and not any(map(is_installed_module, packages - made))

    def acts_outside(self, actions: list[Action]) -> bool:
        """Whether these actions may set up something in a library, which no value of the program shows."""
        values = {name: value for (_, name), value in self.reach.globals.items()}
        written = Writes(actions).by_name
        for action in actions:
            root, name = action.path[:1], action.path[-1:]
            if action.kind == DISCARD and root in (("",), (IMPORTED,)):
                is_own = name[0] in _PLAIN_METHODS or not written.keys().isdisjoint(action.path)
                if root == (IMPORTED,) or not (is_own or self._meant_by(action.path, {})):
                    return True
            elif action.kind in (DISCARD, CHANGE) or (action.kind == STORE and len(action.path) > 1):
                if _is_librarys_state(values.get(root[0])):
                    return True
        return False

    def _packages_called(self, actions: list[Action]) -> set[str]:
        """The packages outside the program that these actions reach through a global."""
        values = {name: value for (_, name), value in self.reach.globals.items()}
        roots = {each.path[0] for each in actions if each.kind in (CALL, STORE, CHANGE)}
        homes = (module_of(values[name]) for name in roots if values.get(name) is not None)
        return {str(home).partition(".")[0] for home in homes if not is_program_module(home)} - {"builtins"}

    def _called_by(self, branch: list[Action], namespace: dict) -> list[Action]:
        """These actions, and those of the program's functions that they call, nearest first."""
        steps, followed = [(action, namespace) for action in branch], set[int]()
        for action, names in steps:
            if action.kind in (CALL, LOAD) and len(followed) < _MOST_FOLLOWED:
                for code, home in self._meant_by(action.path, names):
                    for each in nested(code) if id(code) not in followed else ():
                        followed.add(id(each))
                        steps += [(inner, home) for inner in actions_of(each)]
        return [action for action, _ in steps]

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
            named = [each for each in self.functions_naming(names) if each[0].co_name in names]
            nearest = (
                [each for each in named if each[1] is namespace] if len(named) > _MOST_NAMESAKES else named
            )
            return nearest if len(nearest) <= _MOST_NAMESAKES else []
        functions = (function for each in targets for function in functions_behind(each))
        return [
            (f.__code__, f.__globals__) for f in functions if is_program_module(f.__globals__.get("__name__"))
        ]

    def treats_as_descriptor(self, path: Path) -> bool:
        """Whether the code gives this number to `os.read` and the like, or has it from `os.open`."""
        names = [next((name for name, _ in reversed(self.steps(path)) if name), None)]
        for name in names:
            for code, _ in self.functions_naming([name]):
                is_getter = len(code.co_names) < 8 and len(names) < 8
                for action in actions_of(code) if is_getter or _may_handle_descriptors(code) else ():
                    if action.kind == CALL and action.detail and action.detail[0].path[-1] == name:
                        if action.path[-1] in _USE_DESCRIPTORS and action.path[0] in _DESCRIPTOR_MODULES:
                            return True
                    elif action.kind == RETURN and action.path[-1] == name and code.co_name not in names:
                        names.append(code.co_name)
                    elif name == (
                        action.path[-1] if action.kind == STORE else action.kind == RETURN and code.co_name
                    ):
                        source = action.detail.path
                        if (
                            action.detail.is_result
                            and source[-1] in _MAKE_DESCRIPTORS
                            and source != ("open",)
                        ):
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
        return any(each.kind == CHANGE or each.detail.constant is ... for each in self.writes(path))

    def written_with(self, path: Path) -> Writes:
        """The bookkeeping of a resource: what the code that makes it both tests and writes."""
        steps, found = self.steps(path), []
        for code, _ in self.functions_naming(name for name, _ in steps):
            if Writes(actions := actions_of(code)).to(steps):
                tests = [each for each in actions if each.kind == TEST]
                tested = {each.path for each in tests}
                found += [
                    a
                    for test in tests
                    for branch in branches(actions, test)
                    for a in branch
                    if a.path in tested
                ]
        return Writes(found)

    def changed_with(self, path: Path) -> list[tuple[int, str]]:
        """If this is an item of an object's container: the containers that its methods keep in step with
        it.
        """
        if len(path) < 3 or type(path[-1][1]) is not tuple or type(name := path[-2][1]) is not str:
            return []
        names: set[str] = set()
        for code, _ in self.functions_naming([name]):
            changed = {
                a.path[-1]
                for a in (actions_of(code) if may_write(code, name) else ())
                if a.kind == CHANGE and a.path[0] == ""
            }
            names |= changed if name in changed else set()
        return [(path[-2][0], each) for each in names]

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
        is_used = any(_is_of(package, home) for home in homes)
        return is_used and (not setting.read_by or self._names_any([*setting.read_by, *setting.set_by]))

    def sets(self, setting: Setting) -> bool:
        if setting.is_patch:
            name = setting.set_by[0]
            return any(name in stored_attributes(code) for code, _ in self.functions_naming([name]))
        package = setting.module.partition(".")[0]
        ours = {name for (_, name), value in self.reach.globals.items() if _is_of(package, module_of(value))}
        users = (code for code, _ in self.functions_naming([package, *ours]))
        return any(not set(setting.set_by).isdisjoint(code.co_names) for code in users)

    def _names_any(self, names: list[str]) -> bool:
        return any(name in self.reach.names or self.loads(name) for name in names)

    def empty_value(self, path: Path) -> object:
        """What a new object has in place of a resource that the code will make, or of its flag."""
        node, key = path[-1]
        if is_cached_property(self.comparison.objects[node], key):
            return MISSING
        if type(flag := self.comparison.rows[node][3][key]) is not tuple and flag in (True, False):
            return type(flag)(not flag)
        asks = any(name_of(key) in code.co_consts for code, _ in self.functions_naming([name_of(key)]))
        return None if type(key) is str and not asks else MISSING


def _may_handle_descriptors(code: CodeType) -> bool:
    return not (_DESCRIPTOR_MODULES | _MAKE_DESCRIPTORS).isdisjoint(code.co_names)


def _is_librarys_state(value: object) -> bool:
    """Whether a call through this value may change a library in this process alone."""
    home = value.__module__ if type(value) is BuiltinFunctionType else module_of(value)
    if is_program_module(home) or str(home).partition(".")[0].lstrip("_") in _INPUT_AND_OUTPUT:
        return False
    is_definition = issubclass(type(value), (ModuleType, type, FunctionType, BuiltinFunctionType))
    return is_definition or bool(library_name(value))


def _is_of(package: str, module: object) -> bool:
    return type(module) is str and module.partition(".")[0].lstrip("_") == package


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


def _is_hash(key: Any, reference: Any) -> bool:
    """A string's hash holds only under the seed of the process that took it."""
    numbers = [reference, key[0] if type(key) is tuple and key else None]
    return any(type(each) is int and 1 << 48 < abs(each) < 1 << 63 for each in numbers)


def _is_item(path: Path, comparison: Comparison) -> bool:
    return type(path[-1][1]) is tuple and comparison.rows[path[-1][0]][0] != table.CELL


def _run_once(path: Path, code: WorkersCode, incomplete: set[int]) -> list[Action]:
    """If this part records that some set-up has been done: what the worker's code does to set it up."""
    node, key = path[-1]
    form, type_name, _, parts = code.comparison.rows[node]
    value = parts.get(key, MISSING)
    if form == table.CACHE:
        return code.run_once_by_cache(path) if value is None else []
    if type_name == "builtins.set":
        return code.run_once_by_set(path)
    is_status = type(value) in (int, str) and type(key) is str and form != table.NAMESPACE
    is_flag = value in (True, False) or (
        is_status and not incomplete.isdisjoint(map(node_of, parts.values()))
    )
    return code.guarded_by(path, value) if is_flag else []


def _has_travelled(
    set_up: list[Action], data: list[Steps], settings: list[Setting], code: WorkersCode
) -> bool:
    """Whether the worker has all that a flag stands for, so that the flag can travel too.

    Run again, it would add a second log handler, or load data afresh that the parent has changed since.
    """
    only_loads = any(map(Writes(set_up).to, data)) and not code.acts_outside(set_up)
    return only_loads or code.only_sets(set_up, settings)


def stays_own(
    paths: list[Path], code: WorkersCode, incomplete: set[int], settings: list[Setting], *, by_name: bool
) -> tuple[list[Path], list[Path]]:
    """Of these differences: those to undo, and the descriptor numbers that nothing can stand in for.

    `settings` are those that the worker has inherited.
    """
    comparison = code.comparison
    own: list[Path] = []
    numbers: list[Path] = []
    along: list[Writes] = []  # what is written along with something that the worker does for itself
    travelling: dict[Path, Writes] = {}  # run-once flags, with what they guard
    references = {path: comparison.rows[path[-1][0]][3].get(path[-1][1], MISSING) for path in paths}
    lacking = [code.steps(path) for path in paths if node_of(references[path]) in incomplete]
    data = [
        code.steps(path) for path in paths if type(references[path]) is tuple or _is_item(path, comparison)
    ]
    has_other_seed = comparison.table.has_other_seed()
    for path, reference in references.items():
        node, key = path[-1]
        if done := _run_once(path, code, incomplete):
            others = [steps for steps in data if steps != code.steps(path)]
            is_whole = not (by_name or any(map(Writes(done).to, lacking)))
            if is_whole and _has_travelled(done, others, settings, code):
                travelling[path] = Writes(done)
            else:
                along.append(Writes(done))
                own.append(path)
        elif node_of(reference) in incomplete and code.can_make(path):
            along.append(code.written_with(path))
            own.append(path)
        elif (
            type(reference) is int
            and reference in comparison.table.descriptors
            and code.treats_as_descriptor(path)
        ):
            number = comparison.own_parts.get(node, {}).get(key)
            (own if (type(number) is int and number > 2) or code.can_make(path) else numbers).append(path)
        elif node not in comparison.own_parts:
            continue
        elif has_other_seed and _is_hash(key, reference) and code.loads("hash", anywhere=True):
            own.append(path)
        elif by_name and (code.writes(path) or code.library_writes(path)):
            own.append(path)
    matched = [path for path in paths if path[-1][0] in comparison.own_parts]
    for writes in along:
        for path in [path for path in matched if writes.to(code.steps(path))]:
            own.append(path)
            # A flag and its data go together, also where one of them is undone for another's sake.
            for flag in [flag for flag, done in travelling.items() if done.to(code.steps(path))]:
                along.append(travelling.pop(flag))
    in_step = {each for path in {p[:-1]: p for p in own}.values() for each in code.changed_with(path)}
    return own + [path for path in matched if not in_step.isdisjoint(path)], numbers
