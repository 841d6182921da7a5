"""Every message between processes passes through `ForkingPickler.dumps` and `loads`.

The class is patched in place, because queues, connections and torch bind it at import.
"""

from __future__ import annotations

import copyreg
import pickle
from io import BytesIO
from multiprocessing.reduction import ForkingPickler

from spawnsafe.hooks.patching import Patches, require
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.hooks.routes import Route

    Describe = Callable[[Any], Route]
    Recover = Callable[[Any, bytes], Any]  # given the failure and the message

plain_dump = pickle.Pickler.dump
_SMALL, _LARGE = 1 << 12, 1 << 16
_FRAMED = (b"\x80\x04", b"\x80\x05")  # these protocols name every global with the opcode 0x93

# Messages of these types are sent by the module that makes them. Of these classes, that module
# says what arrives in place of one that would not load.
encoders: dict[type, Callable[[Any], bytes]] = {}
recoveries: dict[str, Recover] = {}

_COPYREG, _REDUCERS = copyreg.dispatch_table, getattr(ForkingPickler, "_extra_reducers", {})
_idle: list[Encoder] = []


def is_stock(function: Any) -> bool:
    return getattr(function, "__module__", None) in ("multiprocessing.reduction", "_pickle", None)


class Encoder:
    """A pickler that is kept between small messages, as making one costs more than they do."""

    def __init__(self, protocol: int | None = None) -> None:
        self._made_with = dict(_COPYREG), dict(_REDUCERS), ForkingPickler.__init__
        self._reusable = protocol is None
        self.buffer = BytesIO()
        self.pickler: Any = ForkingPickler(self.buffer, protocol)

    @staticmethod
    def borrow() -> Encoder:
        try:
            encoder = _idle.pop()
        except IndexError:
            return Encoder()
        return encoder if encoder._made_with == (_COPYREG, _REDUCERS, ForkingPickler.__init__) else Encoder()

    def give_back(self, tag: bytes) -> bytes:
        """Returns what was written, and the tag. After a failure the encoder is dropped instead."""
        buffer = self.buffer
        if tag:
            buffer.write(tag)
        data = buffer.getvalue()
        if len(data) < _SMALL and self._reusable:
            self.pickler.clear_memo()
            buffer.seek(0)
            buffer.truncate()
            _idle.append(self)
        return data


def encode(
    obj: Any, describe: Describe | None = None, tag: bytes = b"", protocol: int | None = None
) -> bytes:
    encoder = Encoder.borrow() if protocol is None else Encoder(protocol)
    if (settings.fix or settings.has_decorated) and _transfer():
        _transfer().Transfer(encoder.pickler, obj, protocol, describe).send_message(encoder.buffer)
    else:
        try:
            plain_dump(encoder.pickler, obj)
        except Exception as error:
            explain(error, encoder.pickler, obj, protocol, describe)
            raise
    return encoder.give_back(tag)


def explain(
    error: Exception, pickler: Any, obj: object, protocol: int | None, describe: Describe | None
) -> None:
    if _transfer():
        _transfer().Transfer(pickler, obj, protocol, describe).failed(error)


def _transfer() -> Any:
    global _transfer
    try:
        from spawnsafe.hooks import transfer
    except (OSError, ImportError):  # with no descriptor left, even our own modules cannot be read
        return None
    _transfer = lambda: transfer  # noqa: E731  # an import statement costs as much as a small message
    return transfer


def is_ours() -> bool:
    """False if the program has put a serializer of its own in place, before us or after."""
    return getattr(ForkingPickler.dumps, "__func__", None) is _dumps


def is_our_dump(cls: Any) -> bool:
    return cls is ForkingPickler and cls.dump is _dump


def _dumps(cls: Any, obj: Any, protocol: int | None = None) -> Any:
    if type(obj) in encoders:
        return memoryview(encoders[type(obj)](obj))
    if cls is not ForkingPickler:  # it may have a `dump` of its own
        cls(buffer := BytesIO(), protocol).dump(obj)
        return buffer.getbuffer()
    return memoryview(encode(obj, None, b"", protocol))


def _dump(self: Any, obj: Any) -> None:
    """For those who drive a pickler themselves, as torch's queue does."""
    if type(self) is ForkingPickler and (settings.fix or settings.has_decorated) and _transfer():
        _transfer().Transfer(self, obj, None, None).send_message(None)
        return
    try:
        plain_dump(self, obj)
    except Exception as error:
        explain(error, self, obj, None, None)
        raise


class View:
    """Lets an unpickler read a large message without a second copy of it."""

    def __init__(self, data: Any) -> None:
        self._data, self._at = memoryview(data), 0

    def _take(self, size: int) -> memoryview:
        taken = self._data[self._at : self._at + size]
        self._at += len(taken)
        return taken

    def read(self, size: int) -> bytes:
        return bytes(self._take(size))

    def readinto(self, target: Any) -> int:
        taken = self._take(len(target))
        target[: len(taken)] = taken
        return len(taken)

    def readline(self) -> bytes:
        line = b""
        while not line.endswith(b"\n") and (byte := self.read(1)):
            line += byte
        return line


def decode(data: Any, recover: Recover | None = None, describe: Describe | None = None) -> Any:
    """Uses an unpickler, as only its memo can tell how far a failed load got."""
    if len(data) < _LARGE:
        data = data if type(data) is bytes else bytes(data)
        if 0x93 not in data and data[:2] in _FRAMED:
            return pickle.loads(data)  # it names no class or function, so no code will run
        unpickler = pickle.Unpickler(BytesIO(data))
    elif bytes(data[:2]) not in _FRAMED:  # no frames, so every opcode would be a call to `read`
        unpickler = pickle.Unpickler(BytesIO(data))
    else:
        unpickler = pickle.Unpickler(View(data))
    try:
        return unpickler.load()
    except Exception as error:
        from spawnsafe.hooks.arrival import LoadFailure

        failure = LoadFailure(error, unpickler, BytesIO(data := bytes(data)), describe)
        del unpickler  # it may hold the caller's view
        if recover := recover or recoveries.get(failure.root_name):
            return recover(failure, data)
        failure.annotate()
        raise


def _loads(data: Any, /, **options: Any) -> Any:
    try:
        return pickle.loads(data, **options) if options or not settings.installed else decode(data)
    finally:
        del data  # in a traceback, a view could be collected after its BytesIO, which crashes 3.12.1


def patch(reduction: Any, patches: Patches) -> None:
    require(ForkingPickler, "dumps dump _extra_reducers")
    if is_stock(ForkingPickler.dumps) and "dump" not in vars(ForkingPickler):
        patches.set(ForkingPickler, "dumps", classmethod(_dumps))
        patches.set(ForkingPickler, "dump", _dump)


def patch_loads(reduction: Any, patches: Patches) -> None:
    require(ForkingPickler, "loads")
    if ForkingPickler.loads is pickle.loads:
        patches.set(ForkingPickler, "loads", staticmethod(_loads))
