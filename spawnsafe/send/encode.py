"""Pickles one message. A healthy one in explain mode costs little more than plain pickle does."""

from __future__ import annotations

import copyreg
import pickle
from contextlib import suppress
from io import BytesIO
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler

from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.send.roots import Describe
    from spawnsafe.send.sender import RepeatSender

plain_dump = pickle.Pickler.dump
_SMALL = 1 << 12
_COPYREG, _REDUCERS = copyreg.dispatch_table, getattr(ForkingPickler, "_extra_reducers", {})
_idle: list[Encoder] = []
_senders: Any = None


class Encoder:
    """A pickler that is kept between small messages, as making one costs more than they do."""

    def __init__(self, protocol: int | None = None) -> None:
        self._made_with = dict(_COPYREG), dict(_REDUCERS), ForkingPickler.__init__, settings.has_spawned
        self._protocol = protocol
        self._sender: RepeatSender | None = None
        self.buffer = BytesIO()
        self.pickler: Any = ForkingPickler(self.buffer, protocol)

    @staticmethod
    def borrow() -> Encoder:
        try:
            encoder = _idle.pop()
        except IndexError:
            return Encoder()
        is_current = encoder._made_with == (
            _COPYREG,
            _REDUCERS,
            ForkingPickler.__init__,
            settings.has_spawned,
        )
        # At exit the collector may close the buffer, and then run a `__del__` that sends something.
        return encoder if is_current and not encoder.buffer.closed else Encoder()

    def send_with_repairs(self, obj: object, describe: Describe | None) -> None:
        sender = self._sender or _senders.RepeatSender(self.pickler, None, self._protocol, None)
        sender.send(obj, describe, self.buffer)
        self._sender = None if sender.is_spent else sender

    def give_back(self, tag: bytes) -> bytes:
        """Returns what was written, and the tag. After a failure the encoder is dropped instead."""
        buffer = self.buffer
        if tag:
            buffer.write(tag)
        data = buffer.getvalue()
        if len(data) < _SMALL and self._protocol is None:
            self.pickler.clear_memo()
            buffer.seek(0)
            buffer.truncate()
            _idle.append(self)
        return data


def encode(
    obj: Any, describe: Describe | None = None, tag: bytes = b"", protocol: int | None = None
) -> bytes:
    """The message's pickle, followed by the tag."""
    encoder = Encoder.borrow() if protocol is None else Encoder(protocol)
    if settings.fix and _senders and not get_spawning_popen():
        encoder.send_with_repairs(obj, describe)
    else:
        dump(encoder.pickler, obj, encoder.buffer, protocol, describe)
    return encoder.give_back(tag)


def dump(
    pickler: Any,
    obj: object,
    buffer: BytesIO | None,
    protocol: int | None,
    describe: Describe | None,
    *,
    repair: bool = True,
) -> None:
    """Pickles with the repairs that the mode allows, and adds the report to a failure."""
    if repair and (settings.fix or settings.has_decorated) and (_senders or _load_senders()):
        _senders.PayloadSender(pickler, obj, protocol, describe).send_message(buffer)
        return
    try:
        plain_dump(pickler, obj)
    except Exception as error:
        if _load_senders():
            _senders.PayloadSender(pickler, obj, protocol, describe).add_report(error)
        raise


def _load_senders() -> Any:
    """Imports their module once, as an import statement costs as much as a small message."""
    global _senders
    with suppress(OSError, ImportError):  # with no descriptor left, even our own modules cannot be read
        from spawnsafe.send import sender

        _senders = sender
    return _senders
