"""Sends code by value, and rebuilds it.

Classes go through cloudpickle. Functions do not: its copies get a snapshot of their globals and cells
of their own, where fork gives the worker's live globals and cells that sibling closures share.
"""

from __future__ import annotations

import functools
import importlib
import marshal
import sys
import types
from collections.abc import Iterator

from spawnsafe.kinds import class_copies
from spawnsafe.kinds.kind import Call, SendContext
from spawnsafe.program import namespaces, reimport, tokens
from spawnsafe.program.bytecode import usage_of
from spawnsafe.program.ownership import (
    MAIN_NAMES,
    is_users_module,
    module_vars,
)
from spawnsafe.program.tokens import was_received

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_FUNCTION_FIELDS = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")

_unfilled: set[int] = set()


def look_up(module: str, name: str | None = None) -> Any:
    found = sys.modules["__main__"] if module in MAIN_NAMES else importlib.import_module(module)
    return found if name is None else getattr(found, name)


def bind_method(function: Any, owner: object) -> Any:
    return types.MethodType(function, owner)


def is_code(value: object) -> bool:
    return issubclass(type(value), (type, types.FunctionType, types.ModuleType, functools._lru_cache_wrapper))


def reduce_code(obj: Any, context: SendContext, *, named: bool) -> Reduction:
    is_class = issubclass(type(obj), type)
    if is_class:
        make, args, state, fill = class_copies.dissect(obj, context)
    elif type(obj) is types.FunctionType:
        make, args, state, fill = _dissect_function(obj, context)
    else:
        state = {key: value for key, value in vars(obj).items() if key != "cache_parameters"}
        make, args, fill = _make_cached, (obj.__wrapped__, obj.cache_parameters()), _fill_attributes
    # A closure is a value, and each send is a new copy of it.
    token = tokens.token_of(obj) if named or is_class else None
    address = (obj.__module__, obj.__qualname__, id(obj)) if named else None
    return revive, (token, address, make, args), (fill, state), None, None, _finish


def revive(token: bytes | None, address: tuple[str, str, int] | None, make: Any, args: tuple) -> Any:
    if (obj := tokens.find(token)) is not None:
        sys.audit(tokens.FOUND, obj)
        if address is None and was_received(obj):
            _unfilled.add(id(obj))  # a local class, whose attributes the sender may have changed
        return obj
    if address and (obj := _own_version(*address)) is not None:
        return obj
    obj = make(*args)
    _unfilled.add(id(obj))
    tokens.remember(obj, token, received=True)
    return obj


def _own_version(module: str, qualified: str, senders_id: int) -> Any:
    """This process's own definition, if it has loaded the module itself or was forked with it."""
    found = namespaces.find(module, qualified)
    is_real = module not in MAIN_NAMES and namespaces.STAND_IN not in module_vars(sys.modules.get(module))
    return found if is_real or id(found) == senders_id else None


def _finish(obj: Any, filling: tuple[Any, Any]) -> None:
    if id(obj) in _unfilled:
        _unfilled.discard(id(obj))
        filling[0](obj, filling[1])


def reduce_bytecode(code: types.CodeType) -> Reduction:
    return marshal.loads, (marshal.dumps(code),)  # keeps the file name, for tracebacks


def reduce_cell(cell: Any) -> Reduction:
    try:
        return _new_cell, (), (cell.cell_contents,), None, None, _fill_cell
    except ValueError:
        return _new_cell, ()


def _new_cell() -> Any:
    return types.CellType()


def _fill_cell(cell: Any, contents: tuple[object]) -> None:
    cell.cell_contents = contents[0]


def globals_to_send(
    code: types.CodeType, namespace: dict, context: SendContext | None = None
) -> dict[str, Any]:
    """The globals that the code reads, and that the receiver may have neither imported nor inherited."""
    used = {name: namespace[name] for name in sorted(usage_of(code).reads) if name in namespace}
    home = namespaces.home_of(namespace)
    if home is None:
        return used
    if not is_users_module(home):
        return {}
    return {
        name: value
        for name, value in used.items()
        if reimport.may_lack(home, name)
        and (
            is_code(value) or (context and context.reimports and not context.sender.has_passed_on(home, name))
        )
    }


def send_namespace(
    code: types.CodeType, namespace: dict, context: SendContext
) -> tuple[object, dict[str, Any]]:
    """What arrives as the globals for this code, and the names to add to them."""
    additions = globals_to_send(code, namespace, context)
    for name, value in additions.items():
        if type(value) is types.ModuleType and "__path__" in vars(value):
            additions[name] = Call(_first, value, *_submodules(value, usage_of(code).names))
    if home := namespaces.home_of(namespace):
        return Call(_live_namespace, home, namespace.get("__file__"), reimport.can_import(home)), additions
    return _detached(namespace, context), additions


def _detached(namespace: dict, context: SendContext) -> dict:
    basics = {key: namespace[key] for key in ("__name__", "__file__", "__package__") if key in namespace}
    return context.shared.setdefault(id(namespace), basics)


def _submodules(package: types.ModuleType, mentioned: set[str]) -> Iterator[types.ModuleType]:
    """The submodules that the code names, since `import xml.dom` binds only `xml`."""
    for name in mentioned:
        if type(module := sys.modules.get(f"{package.__name__}.{name}")) is types.ModuleType:
            yield module
            yield from _submodules(module, mentioned)


def _first(*values: object) -> object:
    return values[0]


def _live_namespace(module: str, filename: str | None, importable: bool) -> dict:
    if importable:
        look_up(module)
    namespaces.stand_in(module, filename)
    return namespaces.globals_of(module)


def add_globals(namespace: dict, additions: dict[str, Any]) -> None:
    home = namespaces.home_of(namespace)
    for name, value in additions.items():
        if home is None:
            namespace[name] = value
        elif name not in namespace or (was_received(value) and not was_received(namespace[name])):
            namespaces.bind(home, name, value)


def _dissect_function(function: Any, context: SendContext) -> Reduction:
    namespace, additions = send_namespace(function.__code__, function.__globals__, context)
    fields = {field: getattr(function, field) for field in _FUNCTION_FIELDS}
    if home := namespaces.home_of(function.__globals__):
        fields["__defaults__"] = function.__defaults__ and tuple(
            _sentinel(v, home) for v in function.__defaults__
        )
        fields["__kwdefaults__"] = {k: _sentinel(v, home) for k, v in (function.__kwdefaults__ or {}).items()}
    try:
        fields["__annotations__"] = function.__annotations__
    except NameError:  # lazy annotations, which nothing could have read under fork either
        pass
    args = Call(marshal.loads, marshal.dumps(function.__code__)), namespace, function.__closure__
    return _make_function, args, (fields, vars(function), additions), _fill_function


def _sentinel(default: object, home: str) -> object:
    """What to send for a default.

    In `def get(key, default=MISSING)`, the default must stay the module's own object.
    """
    if type(default) is object:
        for name, value in list(namespaces.globals_of(home).items()):
            if value is default and reimport.is_fixed_at_import(home, name):
                return Call(look_up, home, name)
    return default


def _make_function(code: types.CodeType, namespace: dict, cells: tuple | None) -> Any:
    return types.FunctionType(code, namespace, closure=cells)


def _fill_function(function: Any, state: tuple[dict, dict, dict]) -> None:
    fields, attributes, additions = state
    for field, value in fields.items():
        setattr(function, field, value)
    _fill_attributes(function, attributes)
    add_globals(function.__globals__, additions)


def _make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _fill_attributes(obj: Any, attributes: dict) -> None:
    vars(obj).update(attributes)


def module_contents(module: types.ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def reduce_module(module: types.ModuleType, context: SendContext) -> Reduction:
    registered = sys.modules.get(module.__name__) is module
    made = Call(namespaces.stand_in, module.__name__, vars(module).get("__file__"))
    if not registered:
        made = Call(_new_module, module.__name__)
        context.shared.setdefault(id(vars(module)), Call(vars, module))
    return _first, (made,), module_contents(module), None, None, _fill_module


def _new_module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


def _fill_module(module: types.ModuleType, contents: dict[str, Any]) -> None:
    for name, value in contents.items():
        vars(module).setdefault(name, value)


def closure_parts(code: types.CodeType, cells: Any) -> Iterator[tuple[str, object]]:
    for name, cell in zip(code.co_freevars, cells or (), strict=False):
        if state := reduce_cell(cell)[2:3]:
            yield f".<closure {name}>", state[0][0]


def global_parts(code: types.CodeType, namespace: dict) -> Iterator[tuple[str, object]]:
    return ((f".<global {name}>", value) for name, value in globals_to_send(code, namespace).items())


def parts(obj: Any) -> Iterator[tuple[str, object]]:
    if issubclass(type(obj), type):
        yield ".__bases__", obj.__bases__
    elif type(obj) is types.FunctionType:
        yield from closure_parts(obj.__code__, obj.__closure__)
        yield from global_parts(obj.__code__, obj.__globals__)
        yield from ((f".{field}", getattr(obj, field)) for field in ("__defaults__", "__kwdefaults__"))
    yield from ((f".{name}", value) for name, value in obj.__dict__.items())
