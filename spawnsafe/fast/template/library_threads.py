"""Keeps out of a template the threads that libraries start at import and can do without."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ARROW_ALLOCATOR = "JE_ARROW_MALLOC_CONF"
_numexpr_threads: int | None = None


@contextmanager
def without_allocator_thread() -> Iterator[None]:
    """Keeps pyarrow's jemalloc from starting the thread that gives memory back. Its callers then do that."""
    before = os.environ.get(_ARROW_ALLOCATOR)
    os.putenv(_ARROW_ALLOCATOR, ",".join(filter(None, [before, "background_thread:false"])))
    try:
        yield
    finally:
        os.unsetenv(_ARROW_ALLOCATOR) if before is None else os.putenv(_ARROW_ALLOCATOR, before)


def pause() -> None:
    """Ends the pool of numexpr, which pandas imports if it is installed."""
    global _numexpr_threads
    if _numexpr_threads is None and hasattr(numexpr := sys.modules.get("numexpr"), "set_num_threads"):
        _numexpr_threads = numexpr.set_num_threads(1)  # type: ignore[union-attr]


def resume() -> None:
    """Starts again what `pause` ended: before the next import, and in each worker."""
    global _numexpr_threads
    if _numexpr_threads is not None:
        sys.modules["numexpr"].set_num_threads(_numexpr_threads)
        _numexpr_threads = None
