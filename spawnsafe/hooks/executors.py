"""ProcessPoolExecutor notices dead workers by itself, but one message that will not load breaks it."""

from __future__ import annotations

import functools
import weakref

from spawnsafe.hooks import messages, routes
from spawnsafe.hooks.patching import Patches, require

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


# For each task in a feeder's buffer: its queue's attributes, and the line that submitted it.
_on_the_way: weakref.WeakKeyDictionary[Any, tuple[dict, Any]] = weakref.WeakKeyDictionary()


class _LockUntilClosed:
    """The executor's lock, for a feeder that reports a failure.

    Python 3.12 and 3.13.0 close the queue and wait for the feeder while they hold that lock.
    """

    def __init__(self, attributes: dict) -> None:
        self._lock, self._attributes, self._held = attributes["shutdown_lock"], attributes, False

    def __enter__(self) -> None:
        while not (self._held or self._attributes["_closed"]):
            self._held = self._lock.acquire(timeout=0.05)

    def __exit__(self, *error: object) -> None:
        self._attributes["shutdown_lock"] = self._lock
        if self._held:
            self._lock.release()


def _encode(item: Any) -> bytes:
    attributes, site = _on_the_way.pop(item, ({}, None))
    route = functools.partial(routes.of_executor_task, site=site)
    try:
        return messages.encode(item, route)
    except Exception:
        if "shutdown_lock" in attributes:
            attributes["shutdown_lock"] = _LockUntilClosed(attributes)
        raise


def patch(process: Any, patches: Patches) -> None:
    require(process, "_CallItem _ResultItem _SafeQueue _WorkItem")
    make_work_item, call_item, result_item = (
        process._WorkItem.__init__,
        process._CallItem,
        process._ResultItem,
    )

    def note_site(self: Any, *args: Any, **kwargs: Any) -> None:
        make_work_item(self, *args, **kwargs)
        self._spawnsafe_site = routes.caller()

    def put(self: Any, item: Any, block: bool = True, timeout: float | None = None) -> None:
        if type(item) is call_item:
            work = self.pending_work_items.get(item.work_id)
            _on_the_way[item] = vars(self), getattr(work, "_spawnsafe_site", None)
        super(process._SafeQueue, self).put(item, block, timeout)

    def fail_task(failure: Any, data: bytes) -> Any:
        from spawnsafe.hooks.arrival import throw

        return call_item(failure.root.work_id, throw, (failure.courier(),), {})

    def fail_result(failure: Any, data: bytes) -> Any:
        item = result_item(failure.root.work_id, exception=failure.annotate())
        if "exit_pid" in vars(failure.root):
            item.exit_pid = failure.root.exit_pid
        return item

    messages.encoders[call_item] = _encode
    messages.recoveries[f"{process.__name__}._CallItem"] = fail_task
    messages.recoveries[f"{process.__name__}._ResultItem"] = fail_result
    patches.set(process._WorkItem, "__init__", note_site)
    patches.set(process._SafeQueue, "put", put)
