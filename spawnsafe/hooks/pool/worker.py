"""Runs a pool's own worker loop between two queues that record its progress and answer for bad messages."""

from __future__ import annotations

import struct
from importlib import import_module

from spawnsafe.hooks import serializers
from spawnsafe.hooks.pool.status import (
    ANSWERING,
    IDLE,
    INDEX,
    JOB,
    LISTENING,
    RECEIVED,
    RUNNING,
    STATE,
    STATUS,
    TAKING,
    WorkerStatus,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.send.load_errors import LoadFailure
    from spawnsafe.send.roots import PayloadRoots

# Follows the pickle of each task and result, so that even one which cannot be loaded has a name: its job and
# index. The flag says that the program has a handler for a result that cannot be pickled.
TAG = struct.Struct("qq?")
NO_JOB = -1


class _Queues:
    def __init__(self, inqueue: Any, outqueue: Any, status: WorkerStatus, pool: Any) -> None:
        self._pool, self._serializer = pool, serializers.of(outqueue)
        self._writer, self._reader = inqueue._writer, outqueue._reader  # the ends that the loop closes
        self._receive, self._send = inqueue._reader._recv_bytes, outqueue._writer._send_bytes
        self._read_lock, self._write_lock = inqueue._rlock, outqueue._wlock
        self._cells = status.cells
        self._chunked = self._may_fail = False

    def get(self) -> Any:
        cells = self._cells
        cells[STATE] = IDLE
        self._read_lock.acquire()
        try:
            cells[STATE] = LISTENING
            data = self._receive().getvalue()
            cells[STATE] = TAKING
            cells[JOB], cells[INDEX], self._may_fail = TAG.unpack_from(data, -TAG.size)
            cells[RECEIVED] += 1
        except BaseException:
            cells[STATE] = IDLE
            raise
        finally:
            self._read_lock.release()
        cells[STATE] = IDLE if cells[JOB] == NO_JOB else RUNNING
        task = self._serializer.decode(data, self._fail_task, _task_roots)
        self._chunked = task is not None and (
            task[2] is self._pool.mapstar or task[2] is self._pool.starmapstar
        )
        return task

    def _fail_task(self, failure: LoadFailure, data: bytes) -> tuple:
        from spawnsafe.send.load_errors import throw

        return self._cells[JOB], self._cells[INDEX], throw, (failure.as_remote_error(),), {}

    def put(self, result: tuple) -> None:
        tag, encode = TAG.pack(result[0], result[1], False), self._serializer.encode
        if not result[2][0]:
            from spawnsafe.send import worker_errors

            worker_errors.add_note(getattr(result[2][1], "exc", result[2][1]))
        try:
            data = encode(result, self._result_roots, tag)
        except Exception as error:
            data = encode((*result[:2], (False, _encoding_error(self._pool, error, result[2]))), None, tag)
        lock, cells = self._write_lock, self._cells
        if lock:  # Windows writes whole messages
            lock.acquire()
        try:
            cells[STATE] = ANSWERING
            self._send(data)
        finally:
            if lock:
                lock.release()
        cells[STATE] = IDLE

    def _result_roots(self, result: tuple) -> PayloadRoots:
        from spawnsafe.send.roots import of_outcome

        found = of_outcome(result[2], chunked=self._chunked)
        found.is_handled = self._may_fail
        return found


def _task_roots(task: tuple) -> PayloadRoots:
    from spawnsafe.send.roots import of_pool_task

    return of_pool_task(task)


def _encoding_error(pool: Any, error: Exception, outcome: tuple) -> Any:
    """The error that the pool would send, with the report legible and none of the result's values."""
    from spawnsafe.send.load_errors import text_of

    wrapper = pool.MaybeEncodingError(None, None)
    value = outcome[1] if outcome[0] else getattr(outcome[1], "exc", outcome[1])
    wrapper.value = f"<{type(value).__name__}>"
    # Its __str__ puts a quote after this text.
    wrapper.exc = f"{text_of(error.with_traceback(None))}\n\n  It could not leave '{_this_process(pool).name}"
    wrapper.args = wrapper.exc, wrapper.value
    return wrapper


def _this_process(pool: Any) -> Any:
    return import_module(pool.__package__).current_process()


def work(inqueue: Any, outqueue: Any, initializer: Any, initargs: tuple, *rest: Any) -> None:
    pool = import_module(f"{serializers.of(inqueue).package}.pool")
    status = vars(_this_process(pool))[STATUS]
    queues = _Queues(inqueue, outqueue, status, pool)
    try:
        pool.worker(queues, queues, initializer, initargs, *rest)
    except BaseException:
        import traceback

        status.record_error(traceback.format_exc())
        raise
