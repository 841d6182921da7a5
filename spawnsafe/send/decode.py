"""Loads one message, and explains it if that fails."""

from __future__ import annotations

import pickle
from io import BytesIO

from spawnsafe.send.streams import View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.send.load_errors import LoadFailure
    from spawnsafe.send.roots import Describe

    Recover = Callable[[LoadFailure, bytes], Any]  # gives what arrives in place of the message

_LARGE = 1 << 16
_FRAMED = (b"\x80\x04", b"\x80\x05")  # these protocols name every global with the opcode 0x93

recoveries: dict[type, Recover] = {}  # for messages of these classes


def decode(
    data: Any,
    recover: Recover | None = None,
    describe: Describe | None = None,
    unpickler_class: Any = pickle.Unpickler,
) -> Any:
    """Loads with an unpickler, as only its memo can tell how far a failed load got."""
    if len(data) < _LARGE:
        data = data if type(data) is bytes else bytes(data)
        if 0x93 not in data and data[:2] in _FRAMED:
            return pickle.loads(data)  # it names no class or function, so no code will run
        unpickler = unpickler_class(BytesIO(data))
    elif bytes(data[:2]) not in _FRAMED:  # no frames, so every opcode would be a call to `read`
        unpickler = unpickler_class(BytesIO(data))
    else:
        unpickler = unpickler_class(View(data))
    try:
        return unpickler.load()
    except Exception as error:
        from spawnsafe.send.load_errors import LoadFailure

        failure = LoadFailure(error, unpickler, BytesIO(data := bytes(data)), describe)
        del unpickler  # it may hold the caller's view
        if recover := recover or recoveries.get(failure.root_class):
            return recover(failure, data)
        failure.annotate()
        raise
