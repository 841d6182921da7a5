"""Explains a pickle that would not load, without loading it again.

The failed unpickler's memo says how far it got. The same numbers index the pickle's stubs.
"""

from __future__ import annotations

import pickle
import sys
import traceback
from types import FrameType
from typing import Any

from spawnsafe.diagnose.findings import type_name
from spawnsafe.diagnose.locate import definition
from spawnsafe.diagnose.search import Roots, Search
from spawnsafe.diagnose.stub_unpickler import Stub, StubGraph
from spawnsafe.kinds import classes, code, models, processes
from spawnsafe.kinds.classify import is_users_frame
from spawnsafe.kinds.kind import Kind
from spawnsafe.kinds.table import kinds_of
from spawnsafe.program import places
from spawnsafe.program.namespaces import canonical, find
from spawnsafe.program.ownership import (
    MAIN_NAMES,
    class_attribute,
    is_standard_file,
    is_users_module,
    module_vars,
    mro,
)
from spawnsafe.report.model import Finding
from spawnsafe.report.outcomes import CARRIED, REFUSED
from spawnsafe.system.packages import standard_name

Name = tuple[str, str]

_ADVICE = {
    "__init__": "give the class a __reduce__ that returns the arguments which its __init__ takes",
    "__new__": "give the class a __getnewargs__ that returns the arguments which its __new__ takes",
}


def _name_of(stub: Any) -> Name:
    cls = stub if isinstance(stub, type) else type(stub)
    return canonical(cls.__module__), cls.__name__


def _failed_index(hook: FrameType | None, loaded: dict[int, Any], stubs: dict[int, Any]) -> int | None:
    if hook and hook.f_code.co_argcount and hook.f_code.co_name.startswith("__"):
        this = hook.f_locals.get(hook.f_code.co_varnames[0])
        if not issubclass(type(this), type):
            if (index := next((index for index, obj in loaded.items() if obj is this), None)) is not None:
                return index
    following = stubs.get(len(loaded))
    if isinstance(following, (Stub, type)):
        return len(loaded)
    built = (
        at for at in reversed(range(len(loaded))) if isinstance(stubs.get(at), Stub) and stubs[at].state_
    )
    return next(built, None)


def _is_hook(frame: FrameType) -> bool:
    is_unpicklers = issubclass(type(frame.f_locals.get("self")), pickle.Unpickler)  # dill's has a `load`
    return not (is_unpicklers or is_standard_file(frame.f_code.co_filename))


def explain_load(
    error: BaseException, loaded: dict[int, Any], stubs: dict[int, Any], roots: Roots
) -> tuple[Finding, Name | None] | None:
    """The finding and, if the fault is a definition that this process lacks, its name."""
    stack = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    hook = next(filter(_is_hook, stack), None)
    index = _failed_index(hook, loaded, stubs)
    if index is None:
        return None
    stub = stubs[index]
    path = Search(StubGraph(), roots).paths([stub])[0].text
    name = _name_of(stub)
    if isinstance(stub, type):
        return _missing(path, name, error), name
    if name == ("builtins", "getattr"):
        return _method(path, stub), None
    target = type(loaded[index]) if index in loaded else find(*name)
    label = type_name(target) if isinstance(target, type) else name[1]
    hook_name = hook.f_code.co_name if hook else "__setstate__" if index in loaded else "__init__"
    if not hook and ".__new__()" in str(error):
        hook_name = "__new__"
    method = class_attribute(target, hook_name) if isinstance(target, type) else None
    where = places.fields(places.of_code(hook.f_code) if hook else definition(method))
    if not where.get("source"):  # its code came by value, with no file
        where = {}
    if hook_name == "__getattr__":
        return _of_kind(classes.FORWARDER, path, label, where), None
    is_exception = isinstance(target, type) and issubclass(target, BaseException)
    if is_exception and index not in loaded and classes.has_builtin_hooks(target):
        return _of_kind(classes.EXCEPTION, path, label, where), None
    if isinstance(target, type) and models.DISTRIBUTED in kinds_of(target):
        kind = models.DISTRIBUTED
        return Finding(path, kind.name, label, str(kind.why), kind.fix, kind.otherwise), None
    if isinstance(error, FileNotFoundError) and standard_name(name[0]) == "multiprocessing.synchronize":
        return _of_kind(processes.FREED, path, label, {}), None
    called = f"{label}.{hook_name}" if isinstance(target, type) else label
    reason = f"{called} raised {type(error).__name__} while the receiver rebuilt it"
    advice = _ADVICE.get(hook_name, classes.FAULTY_HOOK.fix)
    if not (is_users_frame(hook) if hook else is_users_module(name[0])):
        advice, where = classes.LIBRARY_FIX, {}
    return Finding(path, classes.FAULTY_HOOK.name, label, reason, advice, REFUSED, **where), None


def _of_kind(kind: Kind, path: str, label: str, where: dict) -> Finding:
    return Finding(path, kind.name, label, str(kind.why), kind.fix, CARRIED, **where)


def _method(path: str, stub: Any) -> Finding:
    owner, name = stub.args_[:2]
    cls = find(*_name_of(owner))
    functions = [each for base in mro(cls) for each in vars(base).values()] if isinstance(cls, type) else []
    method = next((each for each in functions if getattr(each, "__name__", None) == name), None)
    place = definition(method)
    reason = f"the receiver asks the object for a method called '{name}', which is stored under another name"
    label = f"method {_name_of(owner)[1]}.{name}"
    return Finding(path, "renamed method", label, reason, code.METHOD_FIX, CARRIED, **places.fields(place))


def _missing(path: str, name: Name, error: BaseException) -> Finding:
    module, qualified = name
    if module in MAIN_NAMES:
        reason = (
            f"the receiver's script has no '{qualified}': it is defined under the main guard,"
            " in a notebook or at a prompt, or after the worker started"
        )
    elif module in sys.modules:
        reason = f"the receiver's '{module}' has no '{qualified}'"
    else:
        reason = f"importing '{module}' raised {type(error).__name__} in the receiver"
    filename = module_vars(sys.modules.get(module)).get("__file__")
    place = places.in_files([filename], qualified.rpartition(".")[2]) if filename else None
    outcome = CARRIED if isinstance(error, (AttributeError, ModuleNotFoundError)) else REFUSED
    label = qualified if module in MAIN_NAMES else f"{module}.{qualified}"
    return Finding(
        path,
        "missing definition",
        label,
        reason,
        code.MISSING_FIX,
        outcome,
        **places.fields(place),
    )


def place_of(name: Name) -> dict:
    """Where this process defines what another one lacks."""
    place = definition(find(*name))
    return places.fields(place)
