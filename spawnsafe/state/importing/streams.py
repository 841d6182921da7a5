"""Keeps a worker's import from printing again what the parent's has, and from taking the parent's input."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


@contextmanager
def without_output(is_repeated: Callable[[], object]) -> Iterator[None]:
    """Drops the writes to standard output that are repeated, unless the block fails: they may say why.

    The stream itself stays, as an import may hand it to a logger or ask whether it is a terminal.
    """
    attributes, dropped, is_active = getattr(sys.stdout, "__dict__", None), list[str](), True
    if attributes is None or "write" in attributes:
        yield
        return
    original = sys.stdout.write

    def write(text: str) -> int:
        if not (is_active and is_repeated()):
            return original(text)
        dropped.append(text)
        return len(text)

    attributes["write"] = write
    try:
        yield
    except BaseException:
        original("".join(dropped))
        raise
    finally:
        is_active = False  # the import may have kept the function
        if attributes.get("write") is write:
            del attributes["write"]


@contextmanager
def without_input() -> Iterator[None]:
    """multiprocessing empties a worker's standard input too, but only after the import."""
    original = sys.stdin
    with open(os.devnull, encoding="utf-8") as sys.stdin:
        try:
            yield
        finally:
            sys.stdin = original
