"""Notices that a call of the program's has set up a library in a way that no worker can be given.

Such a function does more than store values, so they are not carried. They are only compared, for a warning.
"""

from __future__ import annotations

import _thread
import sys
from itertools import islice
from types import FunctionType

from spawnsafe.program.bytecode import usage_of
from spawnsafe.program.ownership import (
    ATOMS,
    class_module,
    class_name,
    is_installed_module,
    module_vars,
    own_attributes,
)
from spawnsafe.state.outside.setting import CALLED, Setting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_VERBS = frozenset("bind config configure disable enable install options register set setup".split())
_MOST_HELPERS, _MOST_ITEMS = 30, 100


def seems_to_set_up(name: str) -> bool:
    return not _VERBS.isdisjoint(name.lower().split("_"))


def key_of(name: str, function: FunctionType) -> tuple[str, str] | None:
    """The module and the setting's name, if the function or its helpers there use any global data."""
    namespace, helpers, data = function.__globals__, [function], set()
    for helper in islice(helpers, _MOST_HELPERS):
        for each in sorted(usage_of(helper.__code__).reads.union(usage_of(helper.__code__).rebinds)):
            value = namespace.get(each, sys)
            if type(value) is FunctionType and value.__globals__ is namespace and value not in helpers:
                helpers.append(value)
            elif not (callable(value) or module_vars(value) or class_module(type(value)) == "logging"):
                data.add(each)
    module = namespace.get("__name__", "")
    return (
        (module, f"{CALLED}{name} {' '.join(sorted(data))}") if data and is_installed_module(module) else None
    )


def _outline(value: Any, depth: int = 2) -> object:
    """Enough to tell two values apart as a rule, and quick to take."""
    if class_name(type(value)) == "ContextVar":
        value = value.get(None)
    if type(value) in ATOMS:
        return repr(value)[:100]
    if issubclass(type(value), (list, set)):
        return len(value)
    if type(value) is _thread._local:
        value = value.__dict__
    items = dict.copy(value if issubclass(type(value), dict) else own_attributes(value))
    named = sorted((key, each) for key, each in items.items() if type(key) is str)[:_MOST_ITEMS]
    return len(items), [(key, _outline(each, depth - 1)) for key, each in named if depth]


def setting(module: str, key: str) -> Setting:
    name, *data = key.removeprefix(CALLED).split()
    return Setting(
        module, key, name, lambda found: repr([_outline(vars(found)[each]) for each in data]), None
    )
