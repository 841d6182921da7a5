"""joblib's `multiprocessing` backend: a standard Pool whose two queues each have a pickler of their own."""

from __future__ import annotations

import pickle
import sys
from io import BytesIO

from spawnsafe.hooks import pickler
from spawnsafe.hooks.serializers import Serializer
from spawnsafe.program.ownership import frames
from spawnsafe.send.decode import decode
from spawnsafe.send.encode import dump, encode
from spawnsafe.system.packages import STANDARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.send.roots import Describe


def serializer(queue: Any) -> Serializer:
    def encode_with_reducers(obj: object, describe: Describe | None = None, tag: bytes = b"") -> bytes:
        theirs = sys.modules["joblib.pool"].CustomizablePickler(buffer := BytesIO(), queue._reducers)
        dump(theirs, obj, buffer, pickle.HIGHEST_PROTOCOL, describe)
        buffer.write(tag)
        return buffer.getvalue()

    return Serializer(STANDARD, encode_with_reducers if queue._reducers else encode, decode, _may_supervise)


def _may_supervise() -> bool:
    """Not for a `Parallel` with a timeout, which joblib keeps by itself: a lost task must still time out."""
    callers = (
        each for each in frames(sys._getframe()) if each.f_globals.get("__name__") == "joblib.parallel"
    )
    return pickler.is_ours() and all(
        getattr(each.f_locals.get("self"), "timeout", None) is None for each in callers
    )
