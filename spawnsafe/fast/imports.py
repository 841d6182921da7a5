"""Chooses what a template imports: the installed packages that a spawned worker would import anyway."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from functools import cache

from spawnsafe.program import reimport
from spawnsafe.program.ownership import (
    MAIN_NAMES,
    is_installed_module,
    is_users_module,
    module_of,
    module_vars,
)
from spawnsafe.program.reach import Reach, code_in


def _script_imports(path: str) -> Iterator[str]:
    for node in reimport.top_level(path).imported:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = module_vars(sys.modules["__main__"]).get("__package__") if node.level == 1 else None
            module = ".".join(filter(None, [package, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _installed_behind(names: list) -> list[str]:
    """The installed modules among these, and those that the user's modules among them refer to."""
    found, seen = [], set(MAIN_NAMES)
    for name in names:
        if type(name) is not str or name in seen or name not in sys.modules:
            continue
        seen.add(name)
        if is_users_module(name):
            names += map(module_of, list(module_vars(sys.modules[name]).values()))
        elif is_installed_module(name) and not name.startswith("spawnsafe"):
            found.append(name)
    return found


@cache
def _wanted_by_script(path: str | None) -> list[str]:
    return _installed_behind(list(_script_imports(path))) if path else []


def wanted_by(process: object) -> list[str]:
    """The installed modules that this worker will import, in the order in which the script does."""
    code = code_in(process)
    if reimport.script_path() is None:  # its functions go by value, with the modules that they use
        code += Reach(every_method=True).add(code).globals.values()
    return list(
        dict.fromkeys(
            _wanted_by_script(reimport.script_path())
            + _installed_behind(list(dict.fromkeys(map(module_of, code))))
        )
    )


def packages(modules: list[str]) -> set[str]:
    return {name.partition(".")[0] for name in modules}
