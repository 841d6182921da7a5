"""Remembers what has been said, across a whole tree of processes, so that it is said once."""

from __future__ import annotations

import os

from spawnsafe.system.anonymous import AnonymousFile

_SLOTS = 4096
_shared: AnonymousFile | None = None
_said_here: set[str] = set()


def share() -> AnonymousFile:
    global _shared
    if _shared is None or not _shared.is_open():
        _shared = AnonymousFile(_SLOTS * 8)
    return _shared


def adopt(shared: AnonymousFile | None) -> None:
    """Joins a parent's said or, given None, starts again."""
    global _shared
    _shared = shared
    _said_here.clear()


def is_first(key: str) -> bool:
    if key in _said_here:
        return False
    _said_here.add(key)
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
            seen, table[start : start + 8] = table[start : start + 8], digest
    except OSError:
        return True
    return seen != digest
