"""Callbacks for the tables that outlive every module.

Held strongly there, a function of ours would keep the user's globals alive past the point at which
Python finalizes them in good order, and a file that the program left open could lose its end.
"""

from __future__ import annotations

import os
from _weakref import proxy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_kept: list[object] = []


def weakly(function: Callable[..., Any]) -> Any:
    """A weak proxy for a function, which lives as long as spawnsafe's modules do."""
    _kept.append(function)
    return proxy(function)


def at_fork(**hooks: Callable[[], object]) -> None:
    """Takes the keywords of `os.register_at_fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**{moment: weakly(hook) for moment, hook in hooks.items()})
