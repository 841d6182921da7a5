"""Functions, classes, methods and modules that a worker cannot find by name."""

from __future__ import annotations

import pickle
import sys
import types
from collections.abc import Iterator
from functools import partial

from spawnsafe.kinds import by_value
from spawnsafe.kinds.kind import DIFFERS, FINE, LOAD_FAILS, LOAD_MAY_FAIL, Kind, SendContext, Unmovable
from spawnsafe.program import reimport
from spawnsafe.program.namespaces import find
from spawnsafe.program.ownership import (
    MAIN_NAMES,
    class_attribute,
    class_module,
    class_name,
    is_users_module,
    module_vars,
    mro,
    own_attributes,
)
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_CODE = "builtins.function builtins.type functools._lru_cache_wrapper"
MISSING_FIX = "define it at the top level of a module that workers can import"
METHOD_FIX = "rename it, with one leading underscore at most, and use the name that is in its `def`"


def name_of(obj: Any) -> tuple[str, str]:
    if issubclass(type(obj), type):
        return class_module(obj), class_name(obj)
    return obj.__module__, getattr(obj, "__qualname__", "?")


def has_name(obj: Any) -> bool:
    """Whether pickle finds the object again, in this process."""
    module, name = name_of(obj)
    if module_vars(sys.modules.get(module)).get(name) is obj:
        return True
    try:
        pickle.dumps(obj)
    except Exception:
        return False
    return True


def _label(obj: Any) -> str:
    module, name = name_of(obj)
    if name.endswith("<lambda>"):
        return "lambda"
    prefix = "" if not module or module in MAIN_NAMES or "<locals>" in name else f"{module}."
    return f"{'class' if issubclass(type(obj), type) else 'function'} {prefix}{name}"


def _private_name(obj: Any) -> tuple[type, str] | None:
    """The class and the stored name of a private method: `Reader.__read` is `_Reader__read`."""
    module, qualified = name_of(obj)
    *outer, name = qualified.split(".")
    if not outer or not name.startswith("__"):
        return None
    owner = find(module, ".".join(outer))
    mangled = f"_{outer[-1].lstrip('_')}{name}"
    stored = getattr(owner, "__dict__", {}).get(mangled)
    return (
        (owner, mangled)
        if stored is obj or (type(stored) is staticmethod and stored.__func__ is obj)
        else None
    )


def _why_private(obj: Any) -> str:
    _, mangled = _private_name(obj) or (None, "?")
    return f"pickle looks for '{obj.__qualname__}', but it is stored as '{mangled}'"


def _alias(obj: Any) -> tuple[str, str] | None:
    """Another name by which a worker finds the object, as for `Point = namedtuple("P", "x y")`."""
    if type(obj) is types.FunctionType and obj.__closure__:
        return None  # its cells may have changed since the import
    for module in filter(lambda name: name in sys.modules, dict.fromkeys([name_of(obj)[0], "__main__"])):
        for name, value in list(module_vars(sys.modules[module]).items()):
            if value is obj and (module == "types" or reimport.is_fixed_at_import(module, name)):
                return module, name
    return None


def _pointer_type(target: type) -> type:
    import ctypes

    return ctypes.POINTER(target)


def _array_pointer_type(*description: Any) -> Any:
    import numpy

    return numpy.ctypeslib.ndpointer(*description)


def _carry_nameless(obj: Any, context: SendContext) -> Reduction:
    if private := _private_name(obj):
        return getattr, private
    if issubclass(type(obj), type):
        if builtin := next((name for name, value in vars(types).items() if value is obj), None):
            return by_value.look_up, ("types", builtin)
        if class_module(type(obj)) == "_ctypes" and hasattr(obj, "_length_"):
            from operator import mul

            return mul, (obj._type_, obj._length_)
        if class_module(obj).startswith("numpy.ctypeslib") and hasattr(obj, "_dtype_"):
            return _array_pointer_type, (obj._dtype_, obj._ndim_, obj._shape_, obj._flags_)
        if class_name(type(obj)) == "PyCPointerType":
            return _pointer_type, (obj._type_,)
    # Under fork the worker may be older than the name.
    if context.reimports and (alias := _alias(obj)):
        return by_value.look_up, alias
    return by_value.reduce_code(obj, context, named=False)


def _why_nameless(obj: Any) -> str:
    name = name_of(obj)[1]
    what = "class" if issubclass(type(obj), type) else "function"
    if "<locals>" in name:
        return (
            f"pickle sends a {what} by name, and one defined inside a function has none that a worker can use"
        )
    if find(*name_of(obj)) is None:
        return f"pickle sends a {what} by name, and its module has nothing called '{name}'"
    return f"pickle sends a {what} by name, and '{name}' names something else, such as a decorator's wrapper"


def _top_name(obj: Any) -> tuple[str, str]:
    module, name = name_of(obj)
    return module, name.partition(".")[0]


def _may_be_missing(obj: Any, context: SendContext) -> bool:
    module, name = _top_name(obj)
    return context.reimports and is_users_module(module) and reimport.may_lack(module, name)


def _why_missing(obj: Any) -> str:
    module, name = _top_name(obj)
    if module not in MAIN_NAMES:
        return f"a worker imports '{module}' by name, and it was loaded from a path that is not on sys.path"
    if reimport.script_path() is None:
        return (
            f"a worker looks for '{name}' in the script, and a notebook, prompt or -c has no file to import"
        )
    return f"a worker imports the script afresh and skips the main guard, so it never runs this '{name}'"


def _carry_method(method: Any, context: SendContext) -> Reduction:
    return by_value.bind_method, (method.__func__, method.__self__)


def _method_by_name(method: Any) -> object:
    """What the worker finds when it asks a fresh copy of the object for the method's name."""
    owner, name = method.__self__, getattr(method.__func__, "__name__", "")
    classes = [owner, type(owner)] if issubclass(type(owner), type) else [type(owner)]
    return next(
        filter(lambda found: found is not None, (class_attribute(cls, name) for cls in classes)), None
    )


def _is_unfindable_method(method: Any, context: SendContext) -> bool:
    if _method_by_name(method) is not None:
        return False
    # multiprocessing may have learnt to send these, or the program may have taught it.
    reducer = context.table.get(types.MethodType)
    if getattr(reducer, "__module__", "multiprocessing.reduction") != "multiprocessing.reduction":
        return False
    name = getattr(method.__func__, "__name__", None)
    return reducer is None or name is None or reducer(method)[1][1] == name


def _is_lost_method(method: Any, context: SendContext) -> bool:
    owner, name = method.__self__, getattr(method.__func__, "__name__", "")
    return (
        _is_unfindable_method(method, context)
        and name not in own_attributes(owner)
        and all(class_attribute(type(owner), hook) is None for hook in ("__getattr__", "__setstate__"))
    )


def _is_of_unfinished_class(method: Any, context: SendContext) -> bool:
    """Whether it is bound to a class that travels by value, and so loads before that class's attributes."""
    return id(method.__self__) in context.shared.get("classes by value", ())


def _is_shadowed_method(method: Any, context: SendContext) -> bool:
    found = _method_by_name(method)
    return context.starting and type(found) is types.FunctionType and found is not method.__func__


def _why_method(method: Any) -> str:
    name = getattr(method.__func__, "__name__", "?")
    stored = (
        key for cls in mro(type(method.__self__)) for key, v in vars(cls).items() if v is method.__func__
    )
    really = (
        f", but it is stored as '{found}'" if (found := next(stored, None)) else ", and its class has none"
    )
    return f"the worker asks the object for a method called '{name}'{really}"


def _carry_module(module: Any, context: SendContext) -> Reduction:
    namespace = module_vars(module)
    name = namespace.get("__name__", "")
    if name in MAIN_NAMES or (sys.modules.get(name) is module and reimport.can_import(name)):
        return by_value.look_up, (name,)
    if type(module) is not types.ModuleType or not str(namespace.get("__file__", ".py")).endswith(".py"):
        raise Unmovable("a worker cannot import this module by its name")
    return by_value.reduce_module(module, context)


def _module_parts(module: Any) -> Iterator[tuple[str, object]]:
    if not reimport.can_import(name := module_vars(module).get("__name__", "")) and name not in MAIN_NAMES:
        yield from ((f".{key}", value) for key, value in by_value.module_contents(module).items())


def _carry_class_part(obj: Any, context: SendContext) -> Reduction:
    if type(obj) is types.CodeType:
        return by_value.reduce_bytecode(obj)
    if class_name(type(obj)) == "_MISSING_TYPE":
        return by_value.look_up, ("dataclasses", "MISSING")
    import cloudpickle

    if type(obj) not in cloudpickle.Pickler.dispatch_table:
        raise Unmovable("this subclass of a descriptor cannot be rebuilt")
    return cloudpickle.Pickler.dispatch_table[type(obj)](obj)


_definition = partial(Kind, label=_label, parts=by_value.parts, traits="code subclass")
_local_function = partial(
    _definition,
    "local function",
    when=lambda obj, context: not has_name(obj),
    why=_why_nameless,
    fix="define it at module level under a name of its own, and bind its variables with functools.partial",
    carry=_carry_nameless,
)
_missing = partial(
    _definition,
    "missing definition",
    _CODE,
    traits="code subclass whole",
    why=_why_missing,
    fix=MISSING_FIX,
    carry=lambda obj, context: by_value.reduce_code(obj, context, named=True),
)
_method = partial(
    Kind,
    types="builtins.method",
    why=_why_method,
    fix=METHOD_FIX,
    carry=_carry_method,
    label=lambda method: f"method {getattr(method.__func__, '__qualname__', '?')}",
    parts=lambda method: [(".__self__", method.__self__), (".__func__", method.__func__)],
    traits="code reducer whole",
)

KINDS = [
    _definition(
        "received code",
        _CODE,
        when=lambda obj, context: by_value.was_received(obj),
        carry=lambda obj, context: by_value.reduce_code(obj, context, named=has_name(obj)),
        plain_python=FINE,
        traits="code subclass whole",
    ),
    _definition(
        "lambda",
        "builtins.function",
        when=lambda obj, context: obj.__name__ == "<lambda>" and not has_name(obj),
        why="pickle sends a function by name, and a lambda has none",
        fix="use a module-level function or functools.partial",
        carry=_carry_nameless,
    ),
    _definition(
        "private method",
        "builtins.function",
        when=lambda obj, context: not has_name(obj) and _private_name(obj),
        why=_why_private,
        fix="rename it with one leading underscore",
        carry=_carry_nameless,
    ),
    _local_function("builtins.function"),
    _local_function("functools._lru_cache_wrapper", traits="code subclass whole"),
    _definition(
        "local class",
        "builtins.type",
        when=lambda obj, context: not has_name(obj),
        why=_why_nameless,
        fix="define the class at module level, under its own name",
        carry=_carry_nameless,
        traits="code subclass whole",
    ),
    _missing(  # the missing guard has been announced, and speaks for the whole script
        when=lambda obj, context: (
            settings.skips_script and context.reimports and name_of(obj)[0] in MAIN_NAMES
        ),
        plain_python=FINE,
    ),
    _missing(
        when=lambda obj, context: _may_be_missing(obj, context) and reimport.surely_lacks(*_top_name(obj)),
        plain_python=LOAD_FAILS,
    ),
    _missing(
        when=lambda obj, context: _may_be_missing(obj, context) and reimport.is_redefined(*_top_name(obj)),
        plain_python=DIFFERS,
    ),
    _missing(when=_may_be_missing, plain_python=LOAD_MAY_FAIL),
    _method("renamed method", when=_is_lost_method, plain_python=LOAD_FAILS),
    _method("renamed method", when=_is_unfindable_method, plain_python=FINE),
    _method("renamed method", when=_is_of_unfinished_class, plain_python=FINE),
    _method("renamed method", when=_is_shadowed_method, plain_python=DIFFERS),
    Kind(
        "module",
        "builtins.module",
        why="pickle has no way to send a module",
        fix="store its name, and call importlib.import_module(name) where it is used",
        carry=_carry_module,
        parts=_module_parts,
        label=lambda module: f"module {module_vars(module).get('__name__')}",
        traits="subclass whole",
    ),
    Kind(
        "descriptor",
        "builtins.property builtins.classmethod builtins.staticmethod builtins.code"
        " builtins.getset_descriptor",
        why="it is a part of a class or function, which pickle sends only by name",
        fix="send the class or function that it belongs to",
        carry=_carry_class_part,
        traits="subclass",
    ),
    Kind(
        "descriptor",
        "builtins.cell",
        carry=lambda cell, context: by_value.reduce_cell(cell),
        plain_python=FINE,
    ),
    Kind(
        "descriptor",
        "dataclasses._FIELD_BASE dataclasses._MISSING_TYPE typing.TypeVar",
        when=lambda obj, context: context.shared.get("classes by value"),
        carry=_carry_class_part,
        plain_python=FINE,
        traits="reducer",
    ),
]
