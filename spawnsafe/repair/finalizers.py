"""Keeps a copy from cleaning up what the sender owns."""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any

from spawnsafe.program.ownership import class_attribute, class_module

_copies: set[int] = set()


def has_finalizer(cls: type) -> bool:
    """Whether a copy's `__del__` could clean up what the sender owns.

    multiprocessing and torch give their copies resources of their own to release.
    """
    ours = class_module(cls).partition(".")[0] in ("multiprocessing", "multiprocess", "torch")
    return not ours and type(class_attribute(cls, "__del__")) is FunctionType


def skip_del(copies: list[Any]) -> None:
    """Keeps `__del__` from running for these objects, as a forked worker exits without it."""
    for copy in filter(lambda copy: has_finalizer(type(copy)), copies):
        _copies.add(id(copy))
        if not hasattr(finalizer := type(copy).__del__, "skips_copies"):
            type(copy).__del__ = _skipping_copies(finalizer)


def _skipping_copies(finalizer: Any, copies: set[int] = _copies, get_frame: Any = sys._getframe) -> Any:
    @functools.wraps(finalizer)
    def __del__(self: object) -> None:
        caller = get_frame().f_back
        is_called = caller and "__del__" in caller.f_code.co_names and caller.f_code.co_name != "__del__"
        if id(self) in copies and not is_called:  # as by a `close` method
            copies.remove(id(self))
        else:
            finalizer(self)

    __del__.skips_copies = True  # type: ignore[attr-defined]
    return __del__
