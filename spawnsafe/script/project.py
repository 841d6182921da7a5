"""The user's own modules, and a summary of what their functions do with names."""

from __future__ import annotations

import sys

from spawnsafe.program.bytecode import Usage, usage_of
from spawnsafe.program.namespaces import canonical, functions_in, globals_of
from spawnsafe.program.ownership import class_module, is_users_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_known: tuple[int, list[str]] = (0, [])
_summaries: dict[str, tuple[int, Summary]] = {}


def modules() -> dict[str, dict]:
    """Each module's globals, by name."""
    global _known
    if _known[0] != len(sys.modules):
        names = [name for name in list(sys.modules) if name != "__mp_main__" and is_users_module(name)]
        _known = len(sys.modules), names
    return {name: globals_of(name) for name in _known[1]}


def tables() -> Iterator[tuple[str, Any, Any]]:
    """Each module and each class that it defines: the module's name, the owner, and its names."""
    for module, namespace in modules().items():
        yield module, module, namespace
        for value in list(namespace.values()):
            if issubclass(type(value), type) and canonical(class_module(value)) == module:
                yield module, value, value.__dict__


class Summary:
    def __init__(self, namespace: dict) -> None:
        self.usages: list[Usage] = [usage_of(function.__code__) for function in functions_in(namespace)]
        self.names: set[str] = set().union(*(usage.names for usage in self.usages))


def summary(module: str, namespace: dict) -> Summary:
    """A notebook's `__main__` changes with each cell, so only other modules are remembered."""
    if module == "__main__":
        return Summary(namespace)
    if _summaries.get(module, (None,))[0] != len(namespace):
        _summaries[module] = len(namespace), Summary(namespace)
    return _summaries[module][1]


def mentioned_names() -> set[str]:
    """Every name and attribute that some function of the project uses."""
    return set().union(*(summary(name, namespace).names for name, namespace in modules().items()))
