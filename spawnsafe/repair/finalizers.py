"""Keeps a copy from cleaning up what the sender owns."""

from __future__ import annotations

import functools
import sys
from _io import _IOBase
from itertools import islice
from types import FunctionType

from spawnsafe.program.ownership import class_attribute, class_module, is_users_class, own_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NEAREST = 100
_copies: set[int] = set()
_holders: dict[int, object] = {}


def has_finalizer(cls: type) -> bool:
    """Whether a copy's `__del__` could clean up what the sender owns.

    multiprocessing and torch give their copies resources of their own to release.
    """
    ours = class_module(cls).partition(".")[0] in ("multiprocessing", "multiprocess", "torch")
    hooks = ("__del__", "close") if issubclass(cls, _IOBase) else ("__del__",)  # a stream's calls `close`
    return not ours and any(type(class_attribute(cls, name)) is FunctionType for name in hooks)


def sole_holders(process: object) -> dict[int, object]:
    """For each attribute near the Process that has a finalizer and no other reference, its holder by its id.

    A forked worker that drops such an attribute runs the finalizer, and may count on that.
    """
    found, near = {}, [process]
    for holder in islice(near, _NEAREST):  # it grows meanwhile
        if type(holder) in (list, tuple, dict):
            near += islice(holder.values() if type(holder) is dict else holder, _NEAREST)  # type: ignore[call-overload]
        elif holder is process or is_users_class(type(holder)):
            attributes = own_attributes(holder)
            for name in list(islice(attributes, _NEAREST)):
                if sys.getrefcount(attributes.get(name)) == 2 and has_finalizer(type(attributes[name])):
                    found[id(attributes[name])] = holder
            near += islice(attributes.values(), _NEAREST)
    return found


def keep_holders(pairs: list[tuple[Any, object]]) -> None:
    """Keeps each copy's holder for good. So the copy dies early only if the worker drops it."""
    _holders.update((id(copy), holder) for copy, holder in pairs)


def skip_del(copies: list[Any]) -> None:
    """Keeps `__del__` from running for these objects, as a forked worker exits without it."""
    for copy in filter(lambda copy: has_finalizer(type(copy)), copies):
        _copies.add(id(copy))
        if not hasattr(finalizer := type(copy).__del__, "skips_copies"):
            type(copy).__del__ = _skipping_copies(finalizer)


def _skipping_copies(finalizer: Any) -> Any:
    copies, holders, get_frame, is_finalizing = (
        _copies,
        _holders,
        sys._getframe,
        sys.is_finalizing,
    )  # for the exit

    @functools.wraps(finalizer)
    def __del__(self: object) -> None:
        caller = get_frame().f_back
        is_called = caller and "__del__" in caller.f_code.co_names and caller.f_code.co_name != "__del__"
        if id(self) not in copies or is_called:  # as by a `close` method
            finalizer(self)
            return
        copies.remove(id(self))
        if holders.pop(id(self), None) is not None and not is_finalizing():
            finalizer(self)

    __del__.skips_copies = True  # type: ignore[attr-defined]
    return __del__
