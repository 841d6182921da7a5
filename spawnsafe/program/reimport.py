"""Predicts what a worker will have after it imports the program afresh."""

from __future__ import annotations

import ast
import os
import sys
from functools import cache, lru_cache

from spawnsafe.program.namespaces import STAND_IN
from spawnsafe.program.ownership import MAIN_NAMES, is_installed_file, is_standard_file, module_vars
from spawnsafe.program.syntax import bound_names, tree_of, walk_scope
from spawnsafe.system import settings


def script_path() -> str | None:
    """The file that a worker runs in place of `__main__`. A notebook, `-c` or a package's has none."""
    main = module_vars(sys.modules["__main__"])
    name, path = getattr(main.get("__spec__"), "name", ""), main.get("__file__")
    if settings.skips_script or name.rpartition(".")[2] == "__main__" or type(path) is not str:
        return None
    return path if os.path.isfile(path) and os.path.basename(path) != "ipython" else None


def is_from_stdin() -> bool:
    """Whether the script was piped in.

    multiprocessing takes "<stdin>" for a path, and each worker fails to open it.
    """
    return module_vars(sys.modules["__main__"]).get("__file__") == "<stdin>"


def _is_main_test(test: ast.expr) -> bool | None:
    """True if this holds only in the parent, False if it holds only in a worker, else None."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return any(map(_is_main_test, test.values)) or None
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], (ast.Eq, ast.NotEq)):
        sides = {
            getattr(side, "id", None) or getattr(side, "value", None)
            for side in (test.left, *test.comparators)
        }
        if sides == {"__name__", "__main__"}:
            return isinstance(test.ops[0], ast.Eq)
    return None


class TopLevel:
    """A module's top level, split into what every import runs and what only the parent runs."""

    def __init__(self, filename: str) -> None:
        self.tree = tree_of(filename)
        nodes = list(walk_scope(self.tree.body))
        self.guarded: list[ast.stmt] = []
        for node in nodes:
            if isinstance(node, ast.If) and (decision := _is_main_test(node.test)) is not None:
                self.guarded += node.body if decision else node.orelse
        only_parent = set(walk_scope(self.guarded))
        self.imported = [node for node in nodes if node not in only_parent]
        self.bound_on_import = {name for node in self.imported for name in bound_names(node)}
        self.bound_under_guard = {name for node in only_parent for name in bound_names(node)}
        self.declared_global = {
            name for node in ast.walk(self.tree) if isinstance(node, ast.Global) for name in node.names
        }


top_level = lru_cache(maxsize=1024)(TopLevel)


def source_of(module: str) -> str | None:
    path = script_path() if module in MAIN_NAMES else module_vars(sys.modules.get(module)).get("__file__")
    return path if type(path) is str else None


def can_import(name: str) -> bool:
    """Whether a worker gets this very module by importing its name."""
    if name in MAIN_NAMES:
        return script_path() is not None
    namespace = module_vars(sys.modules.get(name))
    filename = namespace.get("__file__")
    if name not in sys.modules or STAND_IN in namespace:
        return False
    if type(filename) is not str:  # built in, or made by its package
        return namespace.get("__spec__") is not None or (name.partition(".")[0] != name) or not namespace
    return (
        is_installed_file(filename)
        or is_standard_file(filename)
        or _is_on_path(name, filename)
        or _is_found(name, filename, tuple(sys.path))
    )


def may_be_edited(name: str) -> bool:
    """Whether the module's file has changed since the program began, so that a worker may get other code."""
    try:
        status = os.stat(module_vars(sys.modules[name])["__file__"])
    except (OSError, KeyError, TypeError):  # as in a zip
        return False
    return max(status.st_mtime, status.st_ctime) > settings.began


def _is_on_path(name: str, filename: str) -> bool:
    """Whether the file lies under an entry of sys.path. That is the usual case, and needs no finder."""
    tail = os.sep + name.replace(".", os.sep)
    folder = filename.removesuffix(f"{os.sep}__init__.py").removesuffix(".py")
    return folder.endswith(tail) and folder[: -len(tail)] in sys.path


@cache
def _is_found(name: str, filename: str, search_path: tuple[str, ...]) -> bool:
    package = name.rpartition(".")[0]
    if package and not (package in sys.modules and can_import(package)):
        return False
    where = module_vars(sys.modules[package]).get("__path__") if package else None
    specs = (finder.find_spec(name, where) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    return spec is not None and os.path.realpath(spec.origin or "") == os.path.realpath(filename)


def may_lack(module: str, name: str) -> bool:
    """Whether a worker may find nothing under this name, or something else."""
    if not can_import(module):
        return not _is_loaded_by_script(module)
    if module not in MAIN_NAMES:
        return False
    top = top_level(script_path())
    return name in top.bound_under_guard or (name in top.declared_global and name not in top.bound_on_import)


def _is_loaded_by_script(module: str) -> bool:
    """Whether the script's top level, which a worker runs too, holds this module or something of it."""
    if (path := script_path()) is None or module not in sys.modules:
        return False
    main, contents = module_vars(sys.modules["__main__"]), module_vars(sys.modules[module])
    theirs = {
        id(value)
        for value in contents.values()
        if callable(value) and getattr(value, "__module__", 0) == module
    }
    top = top_level(path)
    held = (main.get(name) for name in top.bound_on_import - top.bound_under_guard - top.declared_global)
    return any(value is sys.modules[module] or id(value) in theirs for value in held)


def is_redefined(module: str, name: str) -> bool:
    """Whether a worker finds the top level's version of something that the main guard replaces."""
    if module not in MAIN_NAMES or (path := script_path()) is None:
        return False
    return name in top_level(path).bound_under_guard & top_level(path).bound_on_import


def surely_lacks(module: str, name: str) -> bool:
    """Whether a worker's script is sure not to define this name."""
    if module not in MAIN_NAMES:
        return False
    if (path := script_path()) is None:
        # Some launchers restore `__main__` in the child by themselves; a prompt never does.
        return "__file__" not in module_vars(sys.modules["__main__"]) or is_from_stdin()
    top = top_level(path)
    return name in top.bound_under_guard and not {name, "*"} & (top.bound_on_import | top.declared_global)


def is_fixed_at_import(module: str, name: str) -> bool:
    """Whether only the module's top level binds this name, so that it means the same in a worker."""
    if not can_import(module) or (path := source_of(module)) is None:
        return False
    top = top_level(path)
    return name in top.bound_on_import and name not in top.bound_under_guard | top.declared_global
