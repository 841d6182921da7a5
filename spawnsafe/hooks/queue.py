"""`Queue.put` only buffers an item. A feeder thread pickles it later, and drops it if that fails.

Here the feeder reports the loss, and sends a notice that takes no place in the queue. The consumer's
`get` passes over that, as the program may cope. It raises only once nobody is left to put another item.
"""

from __future__ import annotations

import functools
import os
import pickle
import sys
import threading
import time
from contextlib import suppress
from operator import getitem

from spawnsafe.hooks import pickler, serializers
from spawnsafe.hooks.patching import Patches
from spawnsafe.system import cpython, packages, settings
from spawnsafe.system.weakly import at_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_NOTICE = b"spawnsafe: lost item"  # follows a pickle, and no pickle ends like this
_PATIENCE = 1.0  # seconds
_has_unknown_children = False


class QueuedItem(list):
    """An item in the feeder's buffer, with the code and the instruction that put it there.

    Its serializer and its queue follow.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple:  # only if spawnsafe was uninstalled in the meantime
        return getitem, ((self[0],), 0)

    def roots(self, item: object) -> Any:
        from spawnsafe.program.places import Place
        from spawnsafe.report.text import escape
        from spawnsafe.send.roots import PayloadRoots

        code, instruction = self[1:3]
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


class _Noticed(Exception):
    """Leaves the standard `get` before it frees a place, which a notice does not hold."""


class _Losses:
    """What this process knows of a queue's lost items. It stands in for the queue's `_recv_bytes`."""

    def __init__(self, receive: Callable[[], bytes]) -> None:
        self._receive = receive
        self.error: Exception | None = None
        self.has_sent_notice = False

    def __call__(self) -> bytes:
        data = self._receive()
        if type(data) is bytes and data.endswith(_NOTICE):
            raise _Noticed(data)
        return data

    def note(self, noticed: _Noticed) -> None:
        try:
            pickle.loads(noticed.args[0])
        except Exception as error:
            error.__context__ = None
            self.error = error.with_traceback(None)


def _losses(queue: Any) -> _Losses:
    if type(losses := queue._recv_bytes) is not _Losses:
        losses = queue._recv_bytes = _Losses(losses)
    return losses


def _encode(item: QueuedItem) -> bytes:
    try:
        data: bytes = item[3].encode(item[0], item.roots)
        return data
    except Exception as error:
        from spawnsafe.kinds.kind import Call
        from spawnsafe.report import publish
        from spawnsafe.send.load_errors import picklable_error, text_of

        text = text_of(error.with_traceback(None))
        publish.say_once(f"an item could not be sent, and is lost:\n{text}")
        notice = pickle.dumps(Call(_raise, picklable_error(error))) + _NOTICE
    queue = item.pop()  # the feeder may hold on to the item, and must not keep its queue alive
    queue._sem.release()
    if hasattr(queue, "task_done"):
        with suppress(ValueError):  # the program has already counted it
            queue.task_done()  # no consumer gets the item, so none will
    losses = _losses(queue)
    if losses.has_sent_notice and _has_backlog(queue):
        # Notices that nobody reads would fill the pipe, and block this process's exit.
        raise IndexError  # on which the feeder goes on to the next item
    losses.has_sent_notice = True
    return notice


def _raise(error: BaseException) -> None:
    raise error


def _has_backlog(queue: Any) -> bool:
    try:
        return bool(queue._poll())
    except OSError:  # this process has closed its reading end
        return True


def _count(queue: Any) -> int | None:
    """How many items have been put and not yet taken or lost. macOS cannot tell."""
    from multiprocessing.queues import Queue

    try:
        return Queue.qsize(queue)  # a subclass may keep a count of its own
    except NotImplementedError:
        return None


def _note_fork() -> None:
    global _has_unknown_children
    caller = sys._getframe().f_back
    if (
        caller is None
        or packages.standard_name(caller.f_globals.get("__name__", "")) != "multiprocessing.popen_fork"
    ):
        _has_unknown_children = True


def _has_no_producer(queue: Any) -> bool:
    """Whether only the calling thread could put. A queue passes from its maker to descendants alone."""
    loaded = [sys.modules[name] for name in serializers.by_package if name in sys.modules]
    others = set(threading.enumerate()) - {threading.current_thread()}
    return not (
        queue._opid != os.getpid()
        or _has_unknown_children
        or any(each.is_alive() and each.name != "QueueFeederThread" for each in others)
        or any(package.active_children() for package in loaded)
        or _count(queue)
    )


def _polls_for_ever(caller: FrameType) -> bool:
    """Whether it is a DataLoader that has no timeout of its own."""
    is_loader = caller.f_globals.get("__name__", "").startswith("torch.utils.data")
    return is_loader and not getattr(caller.f_locals.get("self"), "_timeout", 0)


def _get_after_loss(get: Any, queue: Any, block: bool, deadline: float | None, polls_for_ever: bool) -> Any:
    """A wait with a deadline ends as usual, with the report. One without raises if it could never end."""
    from queue import Empty

    losses, is_endless = _losses(queue), block and deadline is None
    while True:
        if losses.error and polls_for_ever:
            error, losses.error = losses.error, None
            raise error
        # Asked before the wait, so that a producer's last item is not missed.
        is_last_try = is_endless and _has_no_producer(queue)
        try:
            return get(queue, block, _PATIENCE if deadline is None else max(0.0, deadline - time.monotonic()))
        except _Noticed as noticed:
            losses.note(noticed)
        except Empty as empty:
            if not is_endless:
                raise empty from losses.error
            if is_last_try and losses.error:
                raise losses.error from None


def _explain_loader_errors(utilities: Any, patches: Patches) -> None:
    """A DataLoader's worker puts its error on the queue as text, so a note must be added before that."""
    if (wrapper := getattr(utilities, "ExceptionWrapper", None)) is None:
        return

    @functools.wraps(original := wrapper.__init__)
    def wrap_error(*args: Any, **kwargs: Any) -> None:
        from spawnsafe.send import worker_errors

        if error := sys.exc_info()[1]:
            worker_errors.add_note(error)
        original(*args, **kwargs)

    patches.set(wrapper, "__init__", wrap_error)


def patch(queues: Any, patches: Patches) -> None:
    if not cpython.supports(cpython.QUEUE, queues.__package__):
        return
    feed, handler, own_globals = queues.Queue._feed, queues.Queue._on_queue_feeder_error, vars(queues)

    serializer = serializers.by_package[queues.__package__]

    def wrap(put: Any) -> Any:
        @functools.wraps(put)
        def put_with_line(self: Any, obj: object, block: bool = True, timeout: float | None = None) -> None:
            # A queue that deals with failures itself goes on doing so, and finds the report on the error.
            if (
                self._on_queue_feeder_error is handler
                and self._feed is feed
                and settings.installed
                and serializer.is_in_use()
            ):
                frame: Any = sys._getframe(1)
                if frame.f_globals is own_globals:  # put_nowait
                    frame = frame.f_back or frame
                obj = QueuedItem((obj, frame.f_code, frame.f_lasti, serializer, self))
            return put(self, obj, block, timeout)

        return put_with_line

    original_get, original_empty = queues.Queue.get, queues.Queue.empty

    @functools.wraps(original_get)
    def get(self: Any, block: bool = True, timeout: float | None = None) -> Any:
        losses = _losses(self)
        deadline = time.monotonic() + timeout if block and timeout is not None else None
        if losses.error is None:
            try:
                return original_get(self, block, timeout)
            except _Noticed as noticed:
                losses.note(noticed)
        return _get_after_loss(original_get, self, block, deadline, _polls_for_ever(sys._getframe(1)))

    @functools.wraps(original_empty)
    def empty(self: Any) -> bool:
        return original_empty(self) or _count(self) == 0  # the pipe may hold nothing but notices

    if queues.__package__ == packages.STANDARD:
        patches.on_import("torch._utils", _explain_loader_errors)
    at_fork(before=_note_fork)
    pickler.encoders[QueuedItem] = _encode
    patches.set(queues.Queue, "put", wrap(queues.Queue.put))
    patches.set(queues.JoinableQueue, "put", wrap(queues.JoinableQueue.put))
    patches.set(queues.Queue, "get", get)
    patches.set(queues.Queue, "empty", empty)
