"""Which modules are the program's, and so hold state that workers inherit."""

from __future__ import annotations

import sys
from functools import cache
from types import FrameType, ModuleType

from spawnsafe.program.namespaces import functions_in, globals_of
from spawnsafe.program.ownership import (
    MAIN_NAMES,
    class_module,
    frames,
    is_heap_type,
    is_installed_module,
    is_standard_file,
    is_users_file,
    is_users_module,
    main_stack,
    module_vars,
)
from spawnsafe.system import settings

# These start workers for other people's code, so their own state is no part of the program.
_LAUNCHERS = frozenset(
    "_pytest accelerate celery coverage deepspeed django flask gunicorn hypercorn IPython ipykernel"
    " ipykernel_launcher joblib loky multiprocess pathos pytest streamlit torch uvicorn".split()
)


def is_program_file(name: str, filename: str) -> bool:
    return _is_program_file(name, filename, settings.packages)


@cache
def _is_program_file(name: str, filename: str, packages: tuple[str, ...]) -> bool:
    if name in ("sitecustomize", "usercustomize"):  # they set up each interpreter for itself
        return False
    is_named = any(f"{name}.".startswith(f"{each}.") for each in packages)
    return (is_named or is_users_file(filename)) and not filename.endswith((".so", ".pyd"))


def is_program_module(name: object) -> bool:
    if type(name) is not str:
        return False
    namespace = module_vars(sys.modules.get(name))
    filename = namespace.get("__file__")
    if name in MAIN_NAMES:
        name = getattr(namespace.get("__spec__"), "name", "")
        if type(filename) is not str:
            return True
    if type(filename) is str:
        return _is_program_file(name, filename, settings.packages)
    if type(namespace.get("__path__")).__name__ == "_NamespacePath":
        return all(map(is_users_file, [f"{folder}/" for folder in namespace["__path__"]._path]))
    return not namespace and is_users_module(name)


def is_program_class(cls: type) -> bool:
    return is_heap_type(cls) and is_program_module(class_module(cls))


def is_library_class(cls: type) -> bool:
    """Whether it comes from an installed package that does not count as the program's."""
    return is_installed_module(class_module(cls)) and not is_program_class(cls)


def program_modules() -> dict[str, ModuleType]:
    """Those that are imported by now, with the script last, as `__main__`."""
    found = {
        name: module
        for name, module in sys.modules.copy().items()
        if name not in MAIN_NAMES
        and is_program_module(name)
        and module_vars(module).get("__name__") == name
        and type(module).__name__ != "_LazyModule"  # it has not run yet
    }
    return found | {"__main__": sys.modules["__main__"]} if is_program_module("__main__") else found


def program_stack() -> list[FrameType]:
    """The program's own frames in the main thread."""
    return [frame for frame in main_stack() if is_program_module(frame.f_globals.get("__name__"))]


_indexed: set[str] = set()
_holders: dict[int, str] = {}  # for the id of each global outside the program, the first module to have it


def library_name(obj: object) -> tuple[str, str] | None:
    """The module outside the program that holds this object, and the name that it has there."""
    global _holders
    if len(_indexed) != len(sys.modules):
        modules, holders = sys.modules.copy(), {}
        for name in reversed(modules):
            if name not in _indexed and name not in MAIN_NAMES and not is_program_module(name):
                holders.update(dict.fromkeys(map(id, list(module_vars(modules[name]).values())), name))
        _holders = holders | _holders if _holders else holders
        _indexed.clear()
        _indexed.update(modules)
    if module := _holders.get(id(obj)):
        names = module_vars(sys.modules.get(module)).copy()
        return next(((module, name) for name, value in names.items() if value is obj), None)
    return None


@cache
def made_on_demand(module: str) -> set[str]:
    """The globals that a library's functions set, and that a worker may therefore not have."""
    from spawnsafe.program.bytecode import rebound_globals

    return {name for each in functions_in(globals_of(module)) for name in rebound_globals(each.__code__)}


def forking_module() -> str | None:
    """The installed module that is starting this worker, if it has just put something into its globals.

    That is how code written for fork hands data to its workers.
    """
    stack = [frame for frame in frames(sys._getframe()) if not is_standard_file(frame.f_code.co_filename)]
    name = stack[0].f_globals.get("__name__", "") if stack else ""
    if not is_installed_module(name) or name.partition(".")[0] in _LAUNCHERS:
        return None
    from spawnsafe.program.actions import CHANGE, STORE, actions_of

    names = stack[0].f_globals
    running = (frame.f_code for frame in stack if frame.f_globals is names)
    written = (each.path[0] for code in running for each in actions_of(code) if each.kind in (STORE, CHANGE))
    return name if any(each in names and not module_vars(names[each]) for each in written) else None


def entry_package() -> str | None:
    """The installed package that the command runs, unless it only launches other code."""
    main = module_vars(sys.modules["__main__"])
    stack = main_stack()
    others = (frame.f_code.co_filename for frame in stack if frame.f_globals is not main)
    if any(is_users_file(name) and name[0] != "<" for name in others):
        return None
    if is_installed_module("__main__") and main.get("__spec__"):
        homes = [main["__spec__"].name]
    else:  # a console script imports one name, and has nothing else but standard modules
        named = [name for frame in stack if frame.f_globals is main for name in frame.f_code.co_names]
        own = [
            (name, value)
            for name, value in main.items()
            if not name.startswith("__")
            and module_vars(value).get("__name__") not in ("spawnsafe", *sys.stdlib_module_names)
        ]
        homes = [
            home
            for home in filter(is_installed_module, named)
            if len(own) == 1 and module_vars(sys.modules[home]).get(own[0][0], own) is own[0][1]
        ]
    package = homes[0].partition(".")[0] if homes else None
    return None if package in _LAUNCHERS else package
