"""`Queue.put` only buffers an item. A feeder thread pickles it later, and drops it if that fails.

Here the feeder sends, in the item's place, a message whose load raises. So the error comes out of
the consumer's `get`, in order, and the sender reports it too in case nobody ever asks.
"""

from __future__ import annotations

import functools
import pickle
import sys
from operator import getitem

from spawnsafe.hooks import pickler
from spawnsafe.hooks.patching import Patches
from spawnsafe.send.encode import encode
from spawnsafe.system import cpython, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LOST = "_spawnsafe_lost_item"


class QueuedItem(tuple):
    """An item in the feeder's buffer, with the code and the instruction that put it there."""

    __slots__ = ()

    def __reduce__(self) -> tuple:  # only if spawnsafe was uninstalled in the meantime
        return getitem, ((self[0],), 0)

    def roots(self, item: object) -> Any:
        from spawnsafe.program.places import Place
        from spawnsafe.report.text import escape
        from spawnsafe.send.roots import PayloadRoots

        _, code, instruction = self
        line = next(
            (line for start, end, line in code.co_lines() if start <= instruction < end and line),
            code.co_firstlineno,
        )
        place = Place(code.co_filename, line)
        return PayloadRoots(
            "a queue item",
            [("item", item)],
            epilogue=f"  It was put at {escape(place.location)}   {escape(place.source, 120)}",
        )


def _encode(item: QueuedItem) -> bytes:
    try:
        return encode(item[0], item.roots)
    except Exception as error:
        from spawnsafe.kinds.kind import Call
        from spawnsafe.report import publish
        from spawnsafe.send.load_errors import picklable_error, text_of

        text = text_of(error.with_traceback(None))
        publish.say_once(f"an item could not be sent, so the consumer's get() raises this instead:\n{text}")
        return pickle.dumps(Call(_raise_in_place, picklable_error(error)))


def _raise_in_place(error: BaseException) -> None:
    vars(error)[_LOST] = True
    raise error


def patch(queues: Any, patches: Patches) -> None:
    if not cpython.supports(cpython.QUEUE):
        return
    feed, handler, own_globals = queues.Queue._feed, queues.Queue._on_queue_feeder_error, vars(queues)

    def wrap(put: Any) -> Any:
        @functools.wraps(put)
        def put_with_line(self: Any, obj: object, block: bool = True, timeout: float | None = None) -> None:
            # A queue that deals with failures itself goes on doing so, and finds the report on the error.
            if (
                self._on_queue_feeder_error is handler
                and self._feed is feed
                and settings.installed
                and pickler.is_ours()
            ):
                frame: Any = sys._getframe(1)
                if frame.f_globals is own_globals:  # put_nowait
                    frame = frame.f_back or frame
                obj = QueuedItem((obj, frame.f_code, frame.f_lasti))
            return put(self, obj, block, timeout)

        return put_with_line

    def get(self: Any, block: bool = True, timeout: float | None = None) -> Any:
        try:
            return super(queues.JoinableQueue, self).get(block, timeout)
        except Exception as error:
            if vars(error).pop(_LOST, False):
                self.task_done()  # the consumer got no item, so it will not
            raise

    pickler.encoders[QueuedItem] = _encode
    patches.set(queues.Queue, "put", wrap(queues.Queue.put))
    patches.set(queues.JoinableQueue, "put", wrap(queues.JoinableQueue.put))
    patches.set(queues.JoinableQueue, "get", get)
