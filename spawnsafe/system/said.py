"""What the processes of one run have said: each warning, so that it is given once, and a stop."""

from __future__ import annotations

import os
from contextlib import suppress

from spawnsafe.system.anonymous import AnonymousFile

_SLOTS, _LONGEST_STOP = 4096, 1 << 13
COSTS = _SLOTS * 8  # where the totals of `hooks.start.cost` are
_STOP = COSTS + 64  # where the text of a stop starts
_shared: AnonymousFile | None = None
_said_here: set[str] = set()
_stop_here = ""


def share() -> AnonymousFile | None:
    """The file for this process's workers. Without a temporary folder or a free descriptor there is none."""
    global _shared
    if _shared is None or not _shared.is_open():
        _shared = None
        with suppress(OSError):
            _shared = AnonymousFile(_STOP + _LONGEST_STOP)
    return _shared


def adopt(shared: AnonymousFile | None) -> None:
    """Joins a parent's file or, given None, starts again."""
    global _shared
    _shared = shared
    _said_here.clear()


def is_first(key: str, *, mark: bool = True) -> bool:
    """Whether no process has said this yet. With `mark`, this one is about to."""
    if key in _said_here:
        return False
    _said_here.update([key] if mark else [])
    if _shared is None or not _shared.is_open():
        return True
    from hashlib import blake2b

    digest = blake2b(key.encode(errors="replace"), digest_size=8).digest()
    start = int.from_bytes(digest, "little") % _SLOTS * 8
    try:
        with _shared.map() as table:
            # Closing the map unlocks it. On Windows a lost race repeats a message, as does a reused slot.
            if hasattr(os, "lockf"):
                os.lockf(_shared.fd, os.F_LOCK, 0)
            seen = table[start : start + 8]
            table[start : start + 8] = digest if mark else seen
    except OSError:
        return True
    return seen != digest


def leave_stop(report: str) -> None:
    global _stop_here
    _stop_here = report
    if _shared and _shared.is_open():
        with suppress(OSError), _shared.map() as table:
            table[_STOP:] = report.encode(errors="replace")[:_LONGEST_STOP].ljust(_LONGEST_STOP, b"\0")


def stop() -> str:
    """The report of the latest use of a placeholder, in any process."""
    if _shared and _shared.is_open():
        with suppress(OSError), _shared.map() as table:
            return table[_STOP:].rstrip(b"\0").decode(errors="replace") or _stop_here
    return _stop_here
