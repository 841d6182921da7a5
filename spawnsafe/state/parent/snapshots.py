"""What this process remembers of its snapshots. Every message in fix mode asks, so it loads little."""

from __future__ import annotations

import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

withholding: weakref.WeakSet[Any] = weakref.WeakSet()  # those with large values that later code may name
deleted: set[str] = set()  # the names that an ancestor may have deleted, in code that does not run here
_always_sent: dict[str, set[str]] = {}


def serve(code: list[Any]) -> None:
    """Lets workers have the large values that this code names, before it is sent to them."""
    for snapshot in list(withholding):
        snapshot.serve(code)


def note_sent(module: str, names: Iterable[str]) -> None:
    _always_sent.setdefault(module, set(names)).intersection_update(names)


def is_inherited(module: str, name: str) -> bool:
    """Whether every worker that has been started so far was given this global."""
    return name in _always_sent.get(module, ())
