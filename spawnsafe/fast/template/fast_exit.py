"""Ends a template's worker as a spawned one would end, without tearing down what it only inherited.

Unloading torch takes longer than all the rest of a short worker's life.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import io
import os
import re
import sys
import threading
import weakref
from itertools import compress, filterfalse
from types import AsyncGeneratorType, CoroutineType, GeneratorType

from spawnsafe.fast.template import exit_handlers
from spawnsafe.program.ownership import class_module, defining_class, module_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Set
    from typing import Any

_FILES = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.BufferedRWPair})
_FRAME_OF = {GeneratorType: "gi_frame", CoroutineType: "cr_frame", AsyncGeneratorType: "ag_frame"}
# Their objects hold only what the kernel takes back, or what an atexit function has seen to.
_TIDY = (
    "_io.",
    "_socket.",
    "logging.",
    "mmap.",
    "multiprocessing.",
    "regex.",
    "select.",
    "selectors.",
    "socket.",
    "spawnsafe.",
    "torch.multiprocessing.",
)
# The shared libraries whose exit handlers only free memory: the system's, Python's and these packages'.
_PLAIN_LIBRARY = re.compile(
    r".*/(site|dist)-packages/(numpy|torch|torchvision|nvidia|cuda/bindings|PIL|pillow|pandas|pyarrow|scipy)"
    r"(\.libs)?/"
    rf"|(?!.*/(site|dist)-packages/)(/lib|/usr/lib|{re.escape(os.path.realpath(sys.base_prefix))}/lib)"
)
_template_needs_teardown = False


def _has_any(cls: type, *methods: str) -> bool:
    is_tidy = cls in _FRAME_OF or f"{class_module(cls)}.".startswith(_TIDY)
    return not is_tidy and any(defining_class(cls, name) for name in methods)


def _of_classes(objects: list[Any], classes: Set[type]) -> list[Any]:
    """With no Python code run for each object, as a dataset may have millions."""
    return list(compress(objects, map(classes.__contains__, map(type, objects)))) if classes else []


def _classes_of(objects: list[Any]) -> set[type]:
    """Also those of what the objects hold. The collector does not list many compiled objects."""
    classes, level = set(map(type, objects)), objects
    while level := list(filterfalse(gc.is_tracked, gc.get_referents(*level))):
        classes |= (found := set(map(type, level)))
        level = _of_classes(level, found & {dict, tuple})
    return classes


def _acts_when_freed(obj: Any) -> bool:
    """Whether this is a suspended generator or coroutine, or a weak reference whose callback may act."""
    if type(obj) in _FRAME_OF:
        return getattr(obj, _FRAME_OF[type(obj)]) is not None
    if obj.__callback__ is None:
        return False
    package = str(module_of(obj.__callback__)).partition(".")[0]
    return package != "spawnsafe" and package not in sys.stdlib_module_names


def survey_template() -> None:
    """Notes whether the imports have made an object with a `__del__`, which a worker may give work to do."""
    global _template_needs_teardown
    _template_needs_teardown = any(_has_any(cls, "__del__") for cls in set(map(type, gc.get_objects())))
    for path in _unknown_libraries():
        exit_handlers.may_have_any(path)  # so that no worker has to look


def _needs_teardown(objects: list[Any], *, knows_libraries: bool) -> bool:
    classes = set(map(type, objects)) if knows_libraries else _classes_of(objects)
    return (
        _template_needs_teardown
        or any(map(_acts_when_freed, _of_classes(objects, {*_FRAME_OF, weakref.ref})))
        or any(_has_any(cls, "__del__", "close", "flush") for cls in classes)
    )


def _flush(files: list[Any]) -> bool:
    """Returns whether all went well. If not, the teardown meets the error again, and tells of it."""
    try:
        for file in files:
            if file is not None and not getattr(file, "closed", False):
                file.flush()
    except Exception:
        return False
    return True


def _unknown_libraries() -> list[str]:
    """The paths of the libraries and devices in use about which nothing is known."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            mapped = {line.split(maxsplit=5)[-1] for line in maps if ".so" in line or "/dev/nvidia" in line}
    except OSError:  # no descriptor is left
        return [""]
    return [""] if "LD_PRELOAD" in os.environ else [p[:-1] for p in mapped if not _PLAIN_LIBRARY.match(p)]


def _exit_if_safe(code: int) -> None:
    objects = gc.get_objects()  # the worker's own, since the template's are frozen
    unknown = _unknown_libraries()
    files = [sys.stdout, sys.stderr, sys.__stdout__, *_of_classes(objects, _FILES)]
    if _needs_teardown(objects, knows_libraries=not unknown) or not _flush(files):
        return
    libc = ctypes.PyDLL(None)
    if any(map(exit_handlers.may_have_any, unknown)):
        libc.exit(code)  # runs compiled code's exit handlers, of which torch's take a while
    libc.fflush(None)
    os._exit(code)


def end_worker(code: int) -> None:
    """Stands in for the `os._exit` with which a fork server's child ends, and which runs no exit handler."""
    is_unwinding = sys.exc_info()[1] is not None  # the script has called sys.exit(), which sets the code
    current = threading.current_thread()
    if not is_unwinding and all(thread.daemon or thread is current for thread in threading.enumerate()):
        atexit._run_exitfuncs()
        _exit_if_safe(code)
    gc.unfreeze()  # or the template's modules would keep the worker's objects alive
    if not is_unwinding:
        sys.exit(code)
