"""Finds the tensors on a device that a starting worker's code uses through a global.

Receiving one starts CUDA in the worker. So to name its holder is not enough: `model.config` needs no weights.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from spawnsafe.kinds.arrays import is_tensor
from spawnsafe.kinds.tensors import SENDABLE_DEVICES
from spawnsafe.program.actions import CALL, LOAD, TEST, actions_of
from spawnsafe.program.bytecode import nested, usage_of
from spawnsafe.program.modules import is_program_module
from spawnsafe.program.ownership import ATOMS, frames, own_attributes
from spawnsafe.program.reach import Reach

_ENDS = (type, FunctionType, ModuleType, FrameType)
_TAKE_A_TASK = (
    "apply apply_async imap imap_unordered map map_async starmap starmap_async submit partial".split()
)


def _used_paths(code: CodeType) -> Iterator[tuple[str, ...]]:
    """The expressions whose values it needs, and does not just step through or test."""
    actions = actions_of(code)
    for action, following in zip(actions, [*actions[1:], None], strict=False):
        is_step = following and (
            (following.kind == LOAD and following.path[: len(action.path)] == action.path != following.path)
            or (following.kind == TEST and following.path == action.path)
        )
        if action.kind == CALL or (action.kind == LOAD and not is_step):
            yield action.path


def _fields(obj: Any) -> dict:
    if issubclass(type(obj), (type, ModuleType)):
        return dict(vars(obj))
    fields = dict(own_attributes(obj))
    for table in (obj, *(fields.get(name, ()) for name in ("_modules", "_parameters", "_buffers"))):
        fields |= dict.items(table) if issubclass(type(table), dict) else {}
    return fields


def _follow(path: tuple[str, ...], namespace: dict, names: set[str]) -> list[object]:
    """What the expression stands for, or its method's owner. Of a dict, the items that the code names."""
    value = namespace.get(path[0])
    for name in path[1:]:
        if name not in (fields := _fields(value)):
            break
        value = fields[name]
    named = [value[key] for key in value.keys() & names] if type(value) is dict else []
    return named or [value]


def _tensors_in(level: list[Any]) -> Iterator[Any]:
    seen: set[int] = set()
    while level := list({id(e): e for e in level if type(e) not in ATOMS and id(e) not in seen}.values()):
        seen.update(map(id, level))
        yield from filter(is_tensor, level)
        level = gc.get_referents(*(e for e in level if not (is_tensor(e) or issubclass(type(e), _ENDS))))


def likely_tasks() -> list[object]:
    """The functions that the code which is making a pool goes on to give to one."""
    makers = (each for each in frames(sys._getframe()) if is_program_module(each.f_globals.get("__name__")))
    if (maker := next(makers, None)) is None:
        return []
    inner = [code for code in nested(maker.f_code)[1:] if code.co_name.startswith("<")]  # comprehensions
    calls = [each for code in (maker.f_code, *inner) for each in actions_of(code) if each.kind == CALL]
    given = [each.detail[0].path for each in calls if each.path[-1] in _TAKE_A_TASK and each.detail]
    return [value for path in given for value in _follow(path, maker.f_globals, set())]


def used_by(code: list[object], plain: Iterable[int]) -> set[int]:
    """The ids of those that torch can send."""
    reach = Reach(every_method=False).add(code, skip=plain)
    values = [vars(cls)[name] for cls in reach.classes.values() for name in vars(cls).keys() & reach.names]
    for outer, namespace in reach.code.values():
        for each in nested(outer):
            for path in set(_used_paths(each)):
                values += _follow(path, namespace, usage_of(each).names)
    return {id(tensor) for tensor in _tensors_in(values) if tensor.device.type in SENDABLE_DEVICES}
