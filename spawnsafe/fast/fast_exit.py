"""Ends a template's worker as a spawned one would end, without tearing down what it only inherited.

Unloading torch takes longer than all the rest of a short worker's life.
"""

from __future__ import annotations

import ctypes
import gc
import io
import os
import sys
from contextlib import suppress
from types import GeneratorType

from spawnsafe.program.ownership import class_module, defining_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SPECIAL = frozenset({GeneratorType, io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})
# Their objects hold only what the kernel takes back, or what an atexit function has seen to.
_TIDY = (
    "_io.",
    "_socket.",
    "builtins.",
    "logging.",
    "mmap.",
    "multiprocessing.",
    "select.",
    "selectors.",
    "socket.",
    "spawnsafe.",
    "torch.multiprocessing.",
)


def _may_have_work_to_finish(cls: type) -> bool:
    is_tidy = f"{class_module(cls)}.".startswith(_TIDY)
    return not is_tidy and any(defining_class(cls, name) for name in ("__del__", "close", "flush"))


def leave(code: int) -> None:
    """Ends the process at once, as the last atexit function. It returns instead if any object might care."""
    objects: list[Any] = gc.get_objects()  # the worker's own, since the template's are frozen
    special = [each for each in objects if type(each) in _SPECIAL]
    suspended = (each.gi_frame for each in special if type(each) is GeneratorType)
    if any(suspended) or any(map(_may_have_work_to_finish, set(map(type, objects)))):
        gc.unfreeze()  # or the template's modules would keep the worker's objects alive
        return
    for file in (sys.stdout, sys.stderr, *special):
        with suppress(AttributeError, OSError, ValueError):
            file.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(code)
