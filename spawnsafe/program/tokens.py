"""A token names one function or class in every process, so that what comes back is the original."""

from __future__ import annotations

import os
import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOUND = "spawnsafe.code"  # the audit event for a definition that was sent by value, and is here already

_by_token: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_received: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def token_of(definition: object) -> bytes:
    token = _tokens.setdefault(definition, os.urandom(16))
    _by_token[token] = definition
    return token


def find(token: bytes | None) -> Any:
    return _by_token.get(token or b"")


def remember(definition: object, token: bytes | None, *, received: bool) -> None:
    """Notes a definition's token. `received` says that it was built here from what another process sent."""
    if received:
        _received[id(definition)] = definition
    if token:
        _by_token[token], _tokens[definition] = definition, token


def was_received(obj: object) -> bool:
    return bool(_received) and _received.get(id(obj)) is obj
