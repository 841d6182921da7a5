"""The globals that functions really use, which in a spawned child are not those of `__main__`."""

from __future__ import annotations

import atexit
import importlib
import sys
import types
from collections.abc import Iterator
from types import FunctionType, ModuleType

from spawnsafe.program.ownership import ATOMS, MAIN_NAMES, module_vars, own_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STAND_IN = "__spawnsafe_stand_in__"
LAZY_IMPORT = getattr(types, "LazyImportType", None)  # what `lazy import` binds, from Python 3.15

_live_main: dict[ModuleType, dict] = {}
atexit.register(_live_main.clear)  # see `system.weakly`


def canonical(module: str) -> str:
    return "__main__" if module in MAIN_NAMES else module


def functions_behind(value: object) -> Iterator[FunctionType]:
    """The functions in a class attribute or a global, under whatever decorators."""
    for _ in range(20):
        cls = type(value)
        if cls is FunctionType:
            yield value  # type: ignore[misc]
            if not value.__dict__:
                return
        elif issubclass(cls, property):
            accessors = (value.fget, value.fset, value.fdel)  # type: ignore[attr-defined]
            yield from (each for each in accessors if type(each) is FunctionType)
        if cls in (classmethod, staticmethod):
            value = value.__func__  # type: ignore[attr-defined]
        elif cls is FunctionType or hasattr(cls, "__get__"):
            attributes = own_attributes(value)
            value = attributes.get("__wrapped__", attributes.get("func"))
        else:
            return


def functions_in(namespace: dict) -> Iterator[FunctionType]:
    """The functions and methods that a module defines."""
    pending, seen, name = list(namespace.values()), set(), namespace.get("__name__")
    for value in pending:
        if type(value) in ATOMS:
            continue
        if type(value) is FunctionType and value.__globals__ is namespace and not value.__dict__:
            yield value  # by far the most common case
        elif not issubclass(type(value), type):
            yield from (each for each in functions_behind(value) if each.__globals__.get("__name__") == name)
        elif value.__dict__.get("__module__") == name and id(value) not in seen:
            seen.add(id(value))
            pending += value.__dict__.values()


def globals_of(module: str) -> dict:
    """A module's live globals.

    multiprocessing runs the script in one dict, and then copies that into `__main__`.
    """
    if module not in MAIN_NAMES:
        return module_vars(sys.modules.get(module))
    main = sys.modules["__main__"]
    namespace = module_vars(main)
    if namespace.get("__name__") != "__mp_main__":
        return namespace
    if main not in _live_main:
        others = (function.__globals__ for function in functions_in(namespace))
        _live_main[main] = next((other for other in others if other is not namespace), namespace)
    return _live_main[main]


def note_live_main(names: dict) -> None:
    """Spares `globals_of` its search, where the script's import was watched."""
    _live_main[sys.modules["__main__"]] = names


def home_of(namespace: dict) -> str | None:
    """The module whose globals these are. Code from `exec` has none."""
    name = namespace.get("__name__")
    if type(name) is str and (
        namespace is globals_of(name) or namespace is module_vars(sys.modules.get(name))
    ):
        return canonical(name)
    return None


def find(module: str, qualified: str) -> Any:
    """What a dotted name stands for, or None. It imports nothing, and runs no descriptor."""
    if not qualified or module not in sys.modules:
        return sys.modules.get(module)
    first, *steps = qualified.split(".")
    found = globals_of(module) if first == "__dict__" else globals_of(module).get(first)
    for step in steps:
        found = (vars(found) if issubclass(type(found), type) else own_attributes(found)).get(step)
    return found


def bind(module: str, name: str, value: object) -> None:
    globals_of(module)[name] = module_vars(sys.modules[module])[name] = value


def stand_in(name: str, filename: str | None) -> ModuleType:
    """The module, or an empty one to hold what was sent from a module that cannot be imported here."""
    if name not in sys.modules:
        mark_stand_in(module := ModuleType(name), filename)
        sys.modules[name] = module
    return sys.modules[name]


def mark_stand_in(module: ModuleType, filename: str | None) -> None:
    vars(module).update({STAND_IN: True, "__file__": filename or f"{module.__name__}.py"})


class LazyModule(ModuleType):
    """A module that only the parent has imported. The worker imports it if it is used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__version__", "__file__", "__path__", "__all__"):
            raise AttributeError(name)
        module = importlib.import_module(self.__name__)
        try:
            return getattr(module, name)
        except AttributeError as error:  # `import xml.dom` binds only `xml`
            try:
                return importlib.import_module(f"{self.__name__}.{name}")
            except ModuleNotFoundError:
                raise error from None

    def __setattr__(self, name: str, value: object) -> None:
        setattr(importlib.import_module(self.__name__), name, value)
