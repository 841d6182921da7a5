"""Tells multiprocessing from `multiprocess`, a copy of it under another name."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STANDARD, COPY = "multiprocessing", "multiprocess"


def of_process(process: object) -> Any:
    """The package whose Process this is, if it is one."""
    for name in (STANDARD, COPY):
        if isinstance(process, getattr(sys.modules.get(f"{name}.process"), "BaseProcess", ())):
            return sys.modules[name]
    return None


def standard_name(dotted: str) -> str:
    """The name that this module or class has in the standard library."""
    return STANDARD + dotted[len(COPY) :] if dotted.startswith(f"{COPY}.") else dotted


def spawn_module(package: str) -> Any:
    """In a worker that this package has started."""
    return sys.modules[f"{package}.spawn"]
