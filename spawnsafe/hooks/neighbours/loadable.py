"""Repairs what a pool's own pickler sends without complaint, and the receiver then cannot load."""

from __future__ import annotations

from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.hooks.patching import Patches


def patch(pickler_class: Any, patches: Patches) -> None:
    theirs = getattr(pickler_class, "reducer_override", None)

    def reducer_override(self: Any, obj: object) -> Any:
        cls = type(obj)
        if settings.fix and (issubclass(cls, BaseException) or hasattr(cls, "__getattr__")):
            from spawnsafe.send.neighbour import loadable

            if (reduction := loadable(obj, self.dispatch_table)) is not NotImplemented:
                return reduction
        return theirs(self, obj) if theirs else NotImplemented

    patches.set(pickler_class, "reducer_override", reducer_override)
