"""ProcessPoolExecutor notices dead workers by itself, but one message that will not load breaks it."""

from __future__ import annotations

import functools
import weakref

from spawnsafe.hooks import pickler
from spawnsafe.hooks.patching import Patches
from spawnsafe.send import roots
from spawnsafe.send.decode import recoveries
from spawnsafe.send.encode import encode
from spawnsafe.system import cpython

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.send.load_errors import LoadFailure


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
    describe = functools.partial(roots.of_executor_task, site=site)
    try:
        return encode(item, describe)
    except Exception:
        if "shutdown_lock" in attributes:
            attributes["shutdown_lock"] = _LockUntilClosed(attributes)
        raise


def patch(process: Any, patches: Patches) -> None:
    if not cpython.supports(cpython.EXECUTOR):
        return
    make_work_item, call_item, result_item = (
        process._WorkItem.__init__,
        process._CallItem,
        process._ResultItem,
    )

    def note_site(self: Any, *args: Any, **kwargs: Any) -> None:
        make_work_item(self, *args, **kwargs)
        self._spawnsafe_site = roots.callers()
        if roots.is_named_by_caller("BrokenProcessPool", "BrokenExecutor"):
            self.future.set_exception = functools.partial(set_as_broken, weakref.ref(self.future))

    def set_as_broken(reference: Any, error: BaseException) -> None:
        """A program that catches plain Python's error for a message that will not load still gets it."""
        if roots.LOST in vars(error):
            cause, error = error, process.BrokenProcessPool("a task or its result could not be loaded")
            error.__cause__ = cause
        type(future := reference()).set_exception(future, error)

    def put(self: Any, item: Any, block: bool = True, timeout: float | None = None) -> None:
        if type(item) is call_item:
            work = self.pending_work_items.get(item.work_id)
            _on_the_way[item] = vars(self), getattr(work, "_spawnsafe_site", None)
        super(process._SafeQueue, self).put(item, block, timeout)

    def fail_task(failure: LoadFailure, data: bytes) -> Any:
        from spawnsafe.send.load_errors import throw

        return call_item(failure.root.work_id, throw, (failure.as_remote_error(),), {})

    def fail_result(failure: LoadFailure, data: bytes) -> Any:
        vars(failure.error)[roots.LOST] = True
        item = result_item(failure.root.work_id, exception=failure.annotate())
        if "exit_pid" in vars(failure.root):
            item.exit_pid = failure.root.exit_pid
        return item

    def wrap_error(self: Any, error: BaseException, traceback: object) -> None:
        from spawnsafe.send import worker_errors

        worker_errors.add_note(error)
        make_wrapper(self, error, traceback)

    @functools.wraps(make_executor := process.ProcessPoolExecutor.__init__)
    def note_context(
        self: Any, max_workers: Any = None, mp_context: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        make_executor(self, max_workers, mp_context, *args, **kwargs)
        if mp_context is None and hasattr(self, "_call_queue"):
            vars(self._call_queue)[roots.BY_DEFAULT] = True

    patches.set(process.ProcessPoolExecutor, "__init__", note_context)
    make_wrapper = process._ExceptionWithTraceback.__init__
    patches.set(process._ExceptionWithTraceback, "__init__", wrap_error)
    pickler.encoders[call_item] = _encode
    recoveries[call_item] = fail_task
    recoveries[result_item] = fail_result
    patches.set(process._WorkItem, "__init__", note_site)
    patches.set(process._SafeQueue, "put", put)
