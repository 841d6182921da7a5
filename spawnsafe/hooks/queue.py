"""`Queue.put` only buffers an item. A feeder thread pickles it later, and drops it if that fails.

Here the feeder reports the loss, and sends a message in the item's place whose load raises. The
consumer's `get` passes over that, as the program may cope. It raises only if it then waits in vain.
"""

from __future__ import annotations

import functools
import pickle
import sys
import threading
import time
from operator import getitem

from spawnsafe.hooks import pickler
from spawnsafe.hooks.patching import Patches
from spawnsafe.send.encode import encode
from spawnsafe.system import cpython, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LOST = "_spawnsafe_lost_item"  # on the error, and then on the consumer's queue
_PATIENCE = 3.0  # seconds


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
        publish.say_once(f"an item could not be sent, and is lost:\n{text}")
        # Nobody waits for one log record, and a listener may well be idle for long.
        is_awaited = not isinstance(item[0], getattr(sys.modules.get("logging"), "LogRecord", ()))
        return pickle.dumps(Call(_raise_in_place, picklable_error(error), is_awaited))


def _raise_in_place(error: BaseException, is_awaited: bool) -> None:
    vars(error)[_LOST] = is_awaited
    raise error


def _note_loss(queue: Any, error: Exception) -> None:
    """Raises the error again, unless it stands for a lost item."""
    if _LOST not in vars(error):
        raise error
    if hasattr(queue, "task_done"):
        queue.task_done()  # the consumer got no item, so it will not
    if vars(error).pop(_LOST):
        vars(queue)[_LOST] = error.with_traceback(None)


def _get_after_loss(get: Any, queue: Any, block: bool, timeout: float | None, caller: str) -> Any:
    """A wait with a timeout ends as usual, with the report. One without raises once nothing comes."""
    from queue import Empty

    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        lost = vars(queue).get(_LOST)
        if lost and caller.startswith("torch.utils.data"):  # a DataLoader would poll for ever
            raise vars(queue).pop(_LOST)
        is_endless = lost and block and deadline is None and not threading.current_thread().daemon
        left = _PATIENCE if is_endless else deadline and max(0.0, deadline - time.monotonic())
        try:
            return get(queue, block, left)
        except Empty as empty:
            if is_endless:
                raise vars(queue).pop(_LOST) from None
            raise empty from lost
        except Exception as error:
            _note_loss(queue, error)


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

    original_get = queues.Queue.get

    @functools.wraps(original_get)
    def get(self: Any, block: bool = True, timeout: float | None = None) -> Any:
        if _LOST not in self.__dict__:
            try:
                return original_get(self, block, timeout)
            except Exception as error:
                if _LOST not in vars(error):
                    raise
                _note_loss(self, error)
        return _get_after_loss(
            original_get, self, block, timeout, sys._getframe(1).f_globals.get("__name__", "")
        )

    pickler.encoders[QueuedItem] = _encode
    patches.set(queues.Queue, "put", wrap(queues.Queue.put))
    patches.set(queues.JoinableQueue, "put", wrap(queues.JoinableQueue.put))
    patches.set(queues.Queue, "get", get)
