"""Views, weak references and other built-in values that pickle never learnt."""

from __future__ import annotations

import gc
import weakref
from types import MappingProxyType

from spawnsafe.kinds.kind import FINE, PER_PROCESS, PICKLABLE, Kind, SendContext, Unmovable
from spawnsafe.kinds.placeholder import Placeholder, facts
from spawnsafe.program.ownership import class_name, dotted_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction


_VIEWS = " ".join(f"builtins.{d}_{view}" for d in ("dict", "odict") for view in ("keys", "values", "items"))


def _view_parts(view: object) -> list[tuple[str, object]]:
    return [(".<state>", _viewed(view))]


def _viewed(view: object) -> object:
    return gc.get_referents(view)[0]


def _carry_view(view: object, context: SendContext) -> Reduction:
    family, _, method = class_name(type(view)).partition("_")
    if family == "mappingproxy":
        return _read_only, (_viewed(view),)
    from collections import OrderedDict

    return getattr(OrderedDict if family == "odict" else dict, method), (_viewed(view),)


def _read_only(mapping: Any) -> Any:
    return MappingProxyType(mapping)


class _Holding(weakref.ref):
    """Refers to something that only the sender keeps alive. Its copy would die on arrival."""

    __slots__ = ("target",)


def _target(reference: Any) -> object:
    if type(reference) not in weakref.ProxyTypes:
        return reference()
    try:
        return reference.__getattribute__.__self__
    except ReferenceError:
        return None
    except AttributeError:
        raise Unmovable("the object behind this proxy cannot be reached") from None


def _carry_reference(reference: Any, context: SendContext) -> Reduction:
    """One that a worker inherits loses its callback: its target is kept alive, and so would never call it."""
    target = _target(reference)
    if type(reference) is weakref.ref and reference.__callback__ is not None and not context.inheriting:
        raise Unmovable("its callback would run in the worker, for an object that the sender still has")
    if target is None:
        return _dead_reference, (type(reference) in weakref.ProxyTypes,)
    if type(reference) is weakref.WeakMethod:
        return (weakref.WeakMethod if context.sender.holds(target.__self__) else _hold_method), (target,)  # type: ignore[attr-defined]
    if type(reference) in weakref.ProxyTypes:
        return (weakref.proxy if context.sender.holds(target) else _itself), (target,)
    return (weakref.ref if context.sender.holds(target) else _hold), (target,)


def _hold(target: object) -> Any:
    reference = _Holding(target)
    reference.target = target  # type: ignore[attr-defined]
    return reference


def _hold_method(method: object) -> Any:
    return lambda: method


def _itself(target: object) -> object:
    return target


def _dead_reference(proxy: bool) -> Any:
    return (weakref.proxy if proxy else weakref.ref)(set())


def _carry_weak_mapping(mapping: Any, context: SendContext) -> Reduction:
    items = list(mapping.items())
    weak_side = int(type(mapping) is weakref.WeakValueDictionary)
    orphans = [item[weak_side] for item in items if not context.sender.holds(item[weak_side])]
    return type(mapping), (), {"_kept_alive": orphans}, None, iter(items)


def _carry_memoryview(view: Any, context: SendContext) -> Reduction:
    if type(view.obj) is not bytes or view.format != "B" or view.ndim != 1:
        raise Unmovable("it views memory that can change, and a copy would not follow")
    return memoryview, (view.tobytes(),)


def _carry_placeholder(placeholder: object, context: SendContext) -> Reduction:
    return type(placeholder), tuple(facts(placeholder))


KINDS = [
    Kind("placeholder", dotted_name(Placeholder), carry=_carry_placeholder, plain_python=FINE),
    Kind(
        "dict view",
        f"builtins.mappingproxy {_VIEWS}",
        why="pickle cannot send a live view of a dict",
        fix="store a copy, as in list(view) or dict(view)",
        carry=_carry_view,
        parts=_view_parts,
    ),
    Kind(
        "dict view",
        _VIEWS,
        # Importing multiprocessing.managers makes views arrive as lists. Fork does that only to messages.
        when=lambda view, context: context.starting or context.inheriting,
        carry=_carry_view,
        parts=_view_parts,
        plain_python=FINE,
        traits="reducer",
    ),
    Kind(
        "weak reference",
        "weakref.ReferenceType builtins.weakref weakref.WeakMethod weakref.ProxyType"
        f" weakref.CallableProxyType builtins.weakproxy builtins.weakcallableproxy {dotted_name(_Holding)}",
        why="pickle cannot send a weak reference",
        fix="store the object itself",
        edit=PICKLABLE,
        carry=_carry_reference,
        parts=lambda reference: [
            (".<state>" if type(reference) in weakref.ProxyTypes else "()", _target(reference))
        ],
    ),
    Kind(
        "weak reference",
        "weakref.WeakKeyDictionary weakref.WeakValueDictionary",
        why="pickle cannot send weak references",
        fix="use a plain dict",
        edit=PICKLABLE,
        carry=_carry_weak_mapping,
        parts=lambda mapping: [(".<state>", dict(mapping.items()))],
    ),
    Kind(
        "struct",
        "_struct.Struct",
        why="pickle cannot send a compiled format",
        fix="store the format string, and use struct.unpack(format, data)",
        edit=PICKLABLE,
        carry=lambda compiled, context: (type(compiled), (compiled.format,)),
    ),
    Kind(
        "memoryview",
        "builtins.memoryview",
        why="pickle cannot send a view of memory",
        fix="send bytes(view), or the object that it views",
        carry=_carry_memoryview,
    ),
    Kind(
        "memory map",
        "mmap.mmap",
        why="a map does not remember its file, and a copy would hide one side's writes from the other",
        fix="map the file in the worker, or use multiprocessing.shared_memory.SharedMemory",
        edit=PER_PROCESS,
    ),
    Kind(
        "pointer",
        "_ctypes._Pointer ctypes.c_void_p ctypes.c_char_p ctypes.c_wchar_p"
        " builtins.PyCapsule _cffi_backend._CDataBase",
        why="an address means nothing in another process",
        fix="load the library and make the pointer in the worker; for data, use multiprocessing.Array",
        edit=PER_PROCESS,
    ),
]
