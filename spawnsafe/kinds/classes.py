"""Classes whose own methods get in pickle's way."""

from __future__ import annotations

import copyreg
from types import FunctionType

from spawnsafe.kinds.kind import FINE, LOAD_MAY_FAIL, Kind, SendContext
from spawnsafe.program.ownership import (
    class_attribute,
    class_module,
    class_name,
    defining_class,
    is_heap_type,
    mro,
    own_attributes,
)
from spawnsafe.report.outcomes import REFUSED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs_ex__", "__getnewargs__")


def has_builtin_hooks(cls: type) -> bool:
    owners = (defining_class(cls, name) for name in PICKLING_HOOKS)
    return all(owner is None or class_module(owner) in ("builtins", "collections") for owner in owners)


def _has_own_constructor(error: Any, context: SendContext) -> bool:
    cls = type(error)
    written = any(type(getattr(cls, name)) is FunctionType for name in ("__init__", "__new__"))
    return written and has_builtin_hooks(cls)


def _rejects_own_args(error: Any, context: SendContext) -> bool:
    if not _has_own_constructor(error, context):
        return False
    import inspect

    try:
        inspect.signature(type(error).__init__).bind(error, *error.__reduce__()[1])
    except TypeError:
        return True
    return False


def _carry_exception(error: Any, context: SendContext) -> Reduction:
    cls, args, *state = error.__reduce__()
    return _revive_exception, (cls, args, error.args), *state


def _revive_exception(cls: Any, args: tuple, original_args: tuple) -> BaseException:
    try:
        error = cls(*args)
    except Exception:
        builtin: Any = next(
            base for base in mro(cls) if issubclass(base, BaseException) and class_module(base) == "builtins"
        )
        error = builtin.__new__(cls, *args)
        builtin.__init__(error, *args)
    error.args = original_args  # the constructor may have formatted its message a second time
    return error


def _is_asked_for_setstate(obj: object, context: SendContext) -> bool:
    """Whether pickle's search for `__setstate__` on the still empty object would run its `__getattr__`."""
    return defining_class(type(obj), "__setstate__") is None and not issubclass(type(obj), type)


def _forwards_blindly(obj: object, context: SendContext) -> bool:
    """Whether its `__getattr__` only looks inside one attribute, as in `getattr(self.inner, name)`."""
    hook = class_attribute(type(obj), "__getattr__")
    if (
        type(hook) is not FunctionType
        or not _is_asked_for_setstate(obj, context)
        or not has_builtin_hooks(type(obj))
    ):
        return False
    names = set(hook.__code__.co_names) - {"getattr", "get"}
    literals = [constant for constant in hook.__code__.co_consts if constant not in (None, hook.__doc__)]
    return (
        len(names) == 1
        and not literals
        and names <= own_attributes(obj).keys()
        and not defining_class(type(obj), *names)
    )


def _carry_forwarder(obj: Any, context: SendContext) -> Reduction:
    return _with_own_restore(_reduce_without_getattr(obj))


def _with_own_restore(reduction: Any) -> Reduction:
    if type(reduction) is str or len(reduction) not in (3, 4, 5) or reduction[2] is None:
        return reduction
    return *reduction, *[None] * (5 - len(reduction)), restore


def _reduce_without_getattr(obj: Any) -> Reduction:
    """What pickle does by default, for an object whose `__getattr__` raises when pickle asks it something."""
    try:
        return obj.__reduce_ex__(2)
    except Exception:
        if any(base not in (object, dict, list) and not is_heap_type(base) for base in mro(type(obj))):
            raise
    cls, slots = type(obj), {}
    for name in copyreg._slotnames(cls):  # type: ignore[attr-defined]
        try:
            slots[name] = object.__getattribute__(obj, name)
        except AttributeError:
            continue
    items = iter(obj) if issubclass(cls, list) else None
    pairs = iter(dict.items(obj)) if issubclass(cls, dict) else None
    return copyreg.__newobj__, (cls,), (own_attributes(obj), slots), items, pairs  # type: ignore[attr-defined]


_never_ask: set[str] = set()


def restore(obj: Any, state: Any) -> None:
    """pickle's own BUILD step, except that a `__getattr__` which fails means that there is no hook."""
    hook, name = None, class_name(type(obj))
    if name not in _never_ask:
        try:
            hook = getattr(obj, "__setstate__", None)
        except Exception:
            _never_ask.add(name)
    if callable(hook):
        hook(state)
        return
    attributes, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
    own_attributes(obj).update(attributes or ())
    for key, value in (slots or {}).items():
        object.__setattr__(obj, key, value)


FORWARDING_FIX = '# as the first line of __getattr__:\nif name.startswith("_"): raise AttributeError(name)'

EXCEPTION = Kind(
    "exception",
    "builtins.BaseException",
    when=_rejects_own_args,
    why="pickle rebuilds an exception as cls(*error.args), and this __init__ takes other arguments",
    fix="def __reduce__(self): return BaseException.__new__, (type(self), *self.args), vars(self)",
    carry=_carry_exception,
    plain_python=LOAD_MAY_FAIL,
    traits="subclass",
)

FORWARDER = Kind(
    "forwarding wrapper",
    "__getattr__",
    when=_forwards_blindly,
    why="its __getattr__ runs for names that pickle looks up, and fails without an AttributeError",
    fix=FORWARDING_FIX,
    carry=_carry_forwarder,
    plain_python=LOAD_MAY_FAIL,
    traits="subclass",
)

FAULTY_HOOK = Kind(
    "faulty hook", "", fix="correct the hook, which spawnsafe never bypasses", otherwise=REFUSED
)

LIBRARY_FIX = "see the library's own error above; if it cannot be sent, make it in the worker"
FAILED_IN_LIBRARY = Kind(FAULTY_HOOK.name, "", fix=LIBRARY_FIX, otherwise=REFUSED)

KINDS = [
    EXCEPTION,
    Kind(
        "exception",
        "builtins.BaseException",
        when=_has_own_constructor,
        carry=_carry_exception,
        plain_python=FINE,
        traits="subclass",
    ),
    FORWARDER,
    Kind(
        "forwarding wrapper",
        "__getattr__",
        when=_is_asked_for_setstate,
        carry=lambda obj, context: _with_own_restore(obj.__reduce_ex__(context.protocol)),
        plain_python=FINE,
        traits="subclass",
    ),
]
