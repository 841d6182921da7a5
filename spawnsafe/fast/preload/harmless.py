"""Whether a statement at a module's top level is sure to have no effect on an import that comes after it.

Only what is listed here is. To be wrong in the other direction costs time, and never a result.
"""

from __future__ import annotations

import ast
import builtins
import os
import sys
from types import ModuleType, SimpleNamespace

from spawnsafe.program.ownership import class_attribute, class_module, is_users_module, module_vars, mro
from spawnsafe.program.reimport import script_path

# Names that may be called, as dotted names or their beginnings.
_PURE = tuple(
    "abc. argparse.ArgumentParser collections. contextlib.contextmanager contextvars.ContextVar"
    " dataclasses. datetime. enum. functools.cache functools.lru_cache functools.partial"
    " functools.singledispatch functools.total_ordering functools.wraps logging.getLogger math. os.cpu_count"
    " os.environ.get os.getcwd os.getenv os.getpid os.path. pathlib.Path pathlib.PurePath platform."
    " re.compile spawnsafe.install spawnsafe.per_process spawnsafe.picklable threading.Lock threading.RLock"
    " time.monotonic time.perf_counter time.time torch.inference_mode torch.no_grad typing."
    # A template starts with the parent's path, to which the same line has been applied.
    " sys.path.append sys.path.insert".split()
)
_PURE_BUILTINS = frozenset(
    "abs bool bytes classmethod dict enumerate float frozenset int isinstance len list max min object"
    " property range set sorted staticmethod str sum tuple zip".split()
)
_PURE_METHODS = frozenset(
    "absolute add_argument as_posix deleter expanduser format join joinpath lower resolve setter"
    " split strip upper with_name with_suffix".split()
)
_PLAIN_TESTS = (
    *(ast.Attribute, ast.BoolOp, ast.Compare, ast.Constant, ast.List, ast.Name, ast.Slice, ast.Subscript),
    *(
        ast.Tuple,
        ast.UnaryOp,
        ast.Load,
        ast.boolop,
        ast.Eq,
        ast.NotEq,
        ast.In,
        ast.NotIn,
        ast.Lt,
        ast.GtE,
        ast.Not,
    ),
)


def dotted(node: ast.expr, names: dict[str, str]) -> str | None:
    """What an expression such as `osp.join` stands for, given what the imports so far have bound."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value, names)) and f"{owner}.{node.attr}"
    return names.get(node.id) if isinstance(node, ast.Name) else None


def _literals(nodes: list[ast.expr]) -> list[str]:
    """The strings that these are, or nothing unless all are."""
    found = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return found if len(found) == len(nodes) else []


def _repeats_environment(node: ast.stmt, names: dict[str, str]) -> bool:
    """Whether this gives a variable the value that a worker starts with anyway."""
    if isinstance(node, ast.Assign) and len(node.targets) == 1:
        target = node.targets[0]
        if isinstance(target, ast.Subscript) and dotted(target.value, names) == "os.environ":
            pair = _literals([target.slice, node.value])
            return bool(pair) and os.environ.get(pair[0]) == pair[1]
    if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        pair = _literals(call.args)
        return dotted(call.func, names) == "os.environ.setdefault" and bool(pair) and pair[0] in os.environ
    return False


class Scope:
    """One module's top level. `names` holds what its imports have bound so far."""

    def __init__(self, module: str) -> None:
        self.names: dict[str, str] = {}
        self._globals = module_vars(sys.modules.get(module))

    def is_harmless(self, node: ast.stmt) -> bool:
        """For any statement but an import. One that holds an import is not harmless."""
        if _repeats_environment(node, self.names):
            return True
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            return all(map(self._may_call, node.decorator_list)) and self.is_pure(node.args)
        if isinstance(node, ast.ClassDef):
            return (
                all(map(self._may_call, node.decorator_list))
                and all(map(self.is_pure, [*node.bases, *node.keywords]))
                and not self._runs_users_hooks(node.name)
                and all(map(self.is_harmless, node.body))
            )
        return isinstance(node, (ast.Assign, ast.AnnAssign, ast.Expr, ast.Assert, ast.Pass)) and self.is_pure(
            node
        )

    def is_pure(self, tree: ast.AST) -> bool:
        """Whether this binds only names, and calls only what is known to change nothing."""
        if isinstance(tree, ast.Lambda):
            return self.is_pure(tree.args)
        if isinstance(tree, (ast.Attribute, ast.Subscript)) and not isinstance(tree.ctx, ast.Load):
            return False
        if isinstance(tree, ast.keyword) and tree.arg == "key":  # `sorted` and `max` call it
            return False
        if isinstance(tree, ast.Call) and not self._may_call(tree.func):
            return False
        return all(map(self.is_pure, ast.iter_child_nodes(tree)))

    def outcome(self, test: ast.expr) -> bool | None:
        """Whether this holds in a worker, if it only compares literals with the arguments or platform."""
        known: dict[str, dict] = {
            "sys": {
                "argv": [script_path(), *sys.argv[1:]],
                "platform": sys.platform,
                "version_info": sys.version_info,
            },
            "os": {"name": os.name},
        }
        if not all(isinstance(node, _PLAIN_TESTS) for node in ast.walk(test)):
            return None
        names = {
            name: SimpleNamespace(**known[module]) for name, module in self.names.items() if module in known
        }
        try:
            return bool(eval(compile(ast.Expression(test), "<test>", "eval"), {"__builtins__": {}, **names}))
        except Exception:  # it names something else
            return None

    def _may_call(self, function: ast.expr) -> bool:
        if isinstance(function, ast.Call):  # a decorator with arguments
            return self.is_pure(function)
        if (name := dotted(function, self.names)) is not None:
            return name.startswith(_PURE)
        if isinstance(function, ast.Name):
            builtin = vars(builtins).get(function.id)
            return function.id in _PURE_BUILTINS and self._globals.get(function.id, builtin) is builtin
        if not isinstance(function, ast.Attribute) or function.attr not in _PURE_METHODS:
            return False
        owner = self._globals.get(function.value.id) if isinstance(function.value, ast.Name) else None
        is_standard = class_module(type(owner)).partition(".")[0] in sys.stdlib_module_names
        return is_standard and not issubclass(type(owner), (type, ModuleType))

    def _runs_users_hooks(self, name: str) -> bool:
        """Whether making this class runs a metaclass or an `__init_subclass__` of the program's."""
        if not issubclass(type(cls := self._globals.get(name)), type):
            return False
        hooks = [class_attribute(base, "__init_subclass__") for base in mro(cls)[1:]]  # type: ignore[arg-type]
        modules = [class_module(type(cls)), *(getattr(hook, "__module__", None) for hook in hooks)]
        return any(map(is_users_module, modules))
