"""One audit hook for all that a worker listens to. Python cannot remove one, so it stays cheap."""

from __future__ import annotations

import atexit
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_listeners: dict[str, Callable[..., None]] = {}
_is_added = False


def _hook(event: str, args: tuple, listeners: dict = _listeners) -> None:
    if event in listeners:
        listeners[event](*args)


def listen(listeners: dict[str, Callable[..., None]]) -> None:
    global _is_added
    _listeners.update(listeners)
    if not _is_added:
        _is_added = True
        sys.addaudithook(_hook)
        atexit.register(_listeners.clear)  # see `system.weakly`


def ignore(events: dict[str, Callable[..., None]]) -> None:
    for event in events:
        _listeners.pop(event, None)
