"""Tells the user's own code from the standard library and from installed packages."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from functools import cache
from types import FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType

from spawnsafe.system import collector

MAIN_NAMES = ("__main__", "__mp_main__")
ATOMS = frozenset({str, int, float, bool, bytes, type(None)})  # they hold nothing, and never change

_NOT_INSTANTIABLE, _IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 7, 1 << 8, 1 << 9
# The descriptors themselves, which a metaclass or a module's class cannot hide.
_read_module, _read_qualname, _read_mro = (
    vars(type)[f"__{n}__"].__get__ for n in ("module", "qualname", "mro")
)
_read_module_dict = vars(ModuleType)["__dict__"].__get__
_STANDARD = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


@cache
def is_installed_file(filename: str) -> bool:
    if f"{os.sep}site-packages{os.sep}" in filename or f"{os.sep}dist-packages{os.sep}" in filename:
        return True
    folders = (each for each in sys.path if type(each) is str and filename.startswith(each + os.sep))
    return not filename.startswith((_STANDARD, _OURS)) and any(
        filename[len(folder) + 1 :].partition(os.sep)[0] in _installed_in(folder) for folder in folders
    )


@cache
def _installed_in(folder: str) -> set[str]:
    """The files and folders that an installer has put here, as `pip install --target` does."""
    names: set[str] = set()
    with suppress(OSError):
        for each in filter(lambda name: name.endswith(".dist-info"), os.listdir(folder)):
            with open(os.path.join(folder, each, "RECORD"), encoding="utf-8", errors="replace") as record:
                names.update(line.partition(",")[0].partition("/")[0] for line in record)
    return names


@cache
def is_standard_file(filename: str) -> bool:
    """Counts spawnsafe too, as its frames interest users no more than those of multiprocessing."""
    return filename.startswith(("<frozen", _OURS)) or (
        filename.startswith(_STANDARD) and not is_installed_file(filename)
    )


@cache
def is_users_file(filename: str) -> bool:
    return not is_installed_file(filename) and not is_standard_file(filename)


def module_vars(module: object) -> dict:
    """A module's namespace, read without waking a lazy module."""
    return _read_module_dict(module) if issubclass(type(module), ModuleType) else {}


def is_users_module(name: object) -> bool:
    if type(name) is not str:
        return False
    if name in MAIN_NAMES:
        return True
    if name not in sys.modules:
        return "." not in name and name not in sys.stdlib_module_names  # loaded by path, never registered
    filename = module_vars(sys.modules[name]).get("__file__")
    return type(filename) is str and filename.endswith(".py") and is_users_file(filename)


def is_installed_module(name: object) -> bool:
    return type(name) is str and is_installed_file(str(module_vars(sys.modules.get(name)).get("__file__")))


def class_module(cls: type) -> str:
    try:
        return str(_read_module(cls))
    except AttributeError:
        return "builtins"


def class_name(cls: type) -> str:
    return str(_read_qualname(cls))


def dotted_name(cls: type) -> str:
    return f"{class_module(cls)}.{class_name(cls)}"


def module_of(value: object) -> object:
    """The name of the module that this is, or that defines it or its class."""
    if issubclass(type(value), ModuleType):
        return module_vars(value).get("__name__")
    if type(value) is FunctionType:
        return value.__module__
    return class_module(value if issubclass(type(value), type) else type(value))  # type: ignore[arg-type]


def is_users_class(cls: type) -> bool:
    return is_users_module(class_module(cls))


def mro(cls: type) -> tuple[type, ...]:
    return tuple(_read_mro(cls))


def is_heap_type(cls: type) -> bool:
    """True of every class written in Python, and of few others."""
    return bool(cls.__flags__ & _HEAP_TYPE)


def is_compiled(cls: type) -> bool:
    """Whether compiled code has made this class, and gives its instances state that Python cannot see."""
    is_fixed = cls.__flags__ & (_NOT_INSTANTIABLE | _IMMUTABLE_TYPE) or not is_heap_type(cls)
    has_constructor = type(cls.__dict__.get("__new__")) is type(len)
    return bool(is_fixed or has_constructor) and cls.__basicsize__ > object.__basicsize__


def defining_class(cls: type, name: str) -> type | None:
    """The class that gives `cls` this attribute. None of the user's code runs."""
    for base in _read_mro(cls):
        if name in base.__dict__:
            return base
    return None


def class_attribute(cls: type, name: str) -> object:
    base = defining_class(cls, name)
    return None if base is None else base.__dict__[name]


def is_compiled_proxy(cls: type) -> bool:
    """Whether its instances pass for another object. Even their `__dict__` is that object's."""
    descriptor = class_attribute(cls, "__class__")
    return type(descriptor) is GetSetDescriptorType and descriptor.__objclass__ is not object


def own_attributes(obj: object) -> dict:
    """An instance's `__dict__`, read without running its `__getattribute__` or a property."""
    descriptor = class_attribute(type(obj), "__dict__")
    if type(descriptor) not in (GetSetDescriptorType, MemberDescriptorType) or is_compiled_proxy(type(obj)):
        return {}
    attributes = descriptor.__get__(obj)  # type: ignore[attr-defined]
    return attributes if issubclass(type(attributes), dict) else {}


def other_stacks() -> dict[int, list[FrameType]]:
    """Every thread's stack, by its ident."""
    # In Python 3.11 a collection during `f_back` can let the other thread return, which crashes.
    with collector.paused():
        return {ident: frames(frame) for ident, frame in sys._current_frames().items()}


def main_stack() -> list[FrameType]:
    main = threading.main_thread()
    return (
        frames(sys._getframe())
        if threading.current_thread() is main
        else other_stacks().get(main.ident or 0, [])
    )


def frames(frame: FrameType | None) -> list[FrameType]:
    """The stack from this frame outward. Not our own: a frame that held itself would keep all alive."""
    stack = []
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_OURS):
            stack.append(frame)
        frame = frame.f_back
    return stack
