"""Hands descriptors to a starting worker."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import context, reduction
from weakref import WeakSet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

spawning_popen = context.get_spawning_popen
set_spawning_popen = context.set_spawning_popen


class Descriptor:
    """Sent to a starting worker, this arrives as the worker's own descriptor for the same open file."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            import msvcrt

            handle = spawning_popen().duplicate_for_child(msvcrt.get_osfhandle(self.fd))
            return msvcrt.open_osfhandle, (handle, 0)
        # A duplicate, because spawn rejects a descriptor that is passed twice.
        duplicate = open(os.dup(self.fd), "rb", buffering=0)
        hold_until_started(duplicate)
        return _detach, (reduction.DupFd(duplicate.fileno()),)


def _detach(handle: Any) -> int:
    fd: int = handle.detach()
    os.set_inheritable(fd, False)
    return fd


_held: dict[int, list[Any]] = {}


def hold_until_started(file: Any) -> None:
    from threading import get_ident

    _held.setdefault(get_ident(), []).append(file)


def release_held() -> None:
    from threading import get_ident

    for file in _held.pop(get_ident(), ()):
        file.close()


written: WeakSet[Any] = WeakSet()  # the carried text files, which may hold an unfinished line


def flush_written() -> None:
    """A worker may end without closing its files, as those of a fork server do."""
    for file in list(written):
        with suppress(OSError, ValueError):
            file.flush()


class DryRunPopen:
    """Stands in for a starting worker, so that reducers run without duplicating anything."""

    DupFd = int

    def duplicate_for_child(self, fd: int) -> int:
        return fd

    def __enter__(self) -> None:
        self._real = spawning_popen()
        set_spawning_popen(self)  # type: ignore[arg-type]

    def __exit__(self, *exc_info: object) -> None:
        set_spawning_popen(self._real)


def reducers() -> dict[type, Any]:
    """The dispatch table that a pickler of multiprocessing would have now."""
    from io import BytesIO

    return dict(reduction.ForkingPickler(BytesIO()).dispatch_table)


@contextmanager
def spare_descriptor() -> Iterator[None]:
    """Keeps one back, with which a report can be made if the block uses up all the others."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


@contextmanager
def attempt() -> Iterator[None]:
    """If the block fails, takes back the descriptors that it has offered: none may be passed twice."""
    offered = getattr(spawning_popen(), "_fds", [])
    known = len(offered)
    try:
        yield
    except Exception:
        del offered[known:]
        raise


def open_descriptors() -> list[int]:
    """Those beyond the standard three. Where there is no list, the numbers that are likely to be in use."""
    with suppress(OSError):
        if os.name == "posix":  # Wine would show its own
            return [fd for fd in map(int, os.listdir("/dev/fd")) if fd > 2]
    return list(range(3, 64))
