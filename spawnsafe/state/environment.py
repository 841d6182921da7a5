"""A fork server's children have its environment, which is the parent's from when the server started."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def adopt(parents: dict[str, str]) -> None:
    for name in os.environ.keys() - parents.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in parents.items() if os.environ.get(name) != value})


def inherit(parents: dict[str, str], *, repair: bool) -> None:
    """Warns when the worker first reads a variable that differed."""
    differing = {name for name in {*parents, *os.environ} if parents.get(name) != os.environ.get(name)}
    if repair:
        adopt(parents)
    stale = {name: os.environ.get(name) for name in differing}
    if not stale:
        return
    cls: Any = type(os.environ)
    original = cls.__getitem__

    def read(self: Any, name: Any) -> Any:
        if self is os.environ and name in stale and stale.pop(name) == self.get(name):
            from spawnsafe.state.findings import warn_here

            reason = "the parent changed it after it started the fork server, whose environment workers get"
            advice = "set it before the first worker starts, or pass it as an argument"
            warn_here(f"os.environ[{name!r}]", "environment", "str", reason, advice, repair)
        return original(self, name)

    cls.__getitem__ = read
