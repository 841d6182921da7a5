"""Patches `ForkingPickler`, through whose `dumps` and `loads` every message between processes passes.

The class is patched in place, because queues, connections and torch bind it at import.
"""

from __future__ import annotations

import pickle
from io import BytesIO
from multiprocessing.reduction import ForkingPickler

from spawnsafe.hooks.patching import Patches
from spawnsafe.send.decode import decode
from spawnsafe.send.encode import dump, encode
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

encoders: dict[type, Callable[[Any], bytes]] = {}  # for messages that the channel which makes them pickles


def is_unpatched(function: Any) -> bool:
    return getattr(function, "__module__", None) in ("multiprocessing.reduction", "_pickle", None)


def is_ours() -> bool:
    """Whether messages pass through our `dumps`, and not through a serializer of the program's."""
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
    """Serves those who drive a pickler themselves, as torch's queue does."""
    dump(self, obj, None, None, None, repair=type(self) is ForkingPickler)


def _loads(data: Any, /, **options: Any) -> Any:
    try:
        return pickle.loads(data, **options) if options or not settings.installed else decode(data)
    finally:
        del data  # in a traceback, a view could be collected after its BytesIO, which crashes 3.12.1


def patch_dumps(reduction: ModuleType, patches: Patches) -> None:
    if is_unpatched(ForkingPickler.dumps) and "dump" not in vars(ForkingPickler):
        patches.set(ForkingPickler, "dumps", classmethod(_dumps))
        patches.set(ForkingPickler, "dump", _dump)


def patch_loads(reduction: ModuleType, patches: Patches) -> None:
    if ForkingPickler.loads is pickle.loads:
        patches.set(ForkingPickler, "loads", staticmethod(_loads))
