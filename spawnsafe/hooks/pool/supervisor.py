"""Watches over one pool from the parent, so that no task is waited for in vain.

A worker that dies in a task fails that task and is replaced. One that dies halfway through a
message has left a queue unreadable, so the pool is stopped and every task fails.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from functools import partial

from spawnsafe.hooks import serializers
from spawnsafe.hooks.pool import status as statuses
from spawnsafe.hooks.pool import timeouts
from spawnsafe.hooks.pool.pipes import Pipes
from spawnsafe.hooks.pool.status import FATAL, INDEX, JOB, RECEIVED, STATE, STATUS, STATUS_SIZE, WorkerStatus
from spawnsafe.hooks.pool.timeouts import as_lost
from spawnsafe.hooks.pool.worker import NO_JOB, TAG, work
from spawnsafe.send import roots
from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.send.load_errors import LoadFailure


_RETRY_SECONDS, _FEWEST_RETRIES, _FIRST_PAUSE = 3.0, 4, 0.1


class Supervisor:
    """`module` is the `pool` module of multiprocessing, or of `multiprocess`."""

    def __init__(self, pool: Any, module: Any) -> None:
        self._module, self._serializer = module, serializers.of(pool._inqueue)
        file = AnonymousFile(pool._processes * STATUS_SIZE)
        memory = file.map()
        self._free = [WorkerStatus(file, number, memory) for number in range(pool._processes)]
        # Nothing here may refer to the pool, which terminates when it is collected.
        self._workers, self._jobs, self._size = pool._pool, pool._cache, pool._processes
        self._pipes, self._results = Pipes(pool), pool._outqueue
        self._initializer = roots.function_name(pool._initializer) if pool._initializer else None
        self._give_up_at: float | None = None  # while workers keep failing to start
        # For each task that was sent: its function, and whether it is a chunk of a `map`.
        self._pending: dict[tuple[int, int], tuple[Any, bool]] = {}
        self._taken_by_exited = 0
        self._failure: Exception | None = None  # once set, every task fails with it
        self._tries, self._pause, self._terminating = 0, 0.0, threading.Event()
        self._unreported = False
        self._losses: list[tuple[type, int]] = []
        pool._quick_put, pool._quick_get = self.put, self.get
        pool.Process = partial(self._make_worker, pool.Process)

    def _make_worker(self, factory: Any, *args: Any, **options: Any) -> Any:
        if options.get("target") is not self._module.worker:
            return factory(*args, **options)
        worker = factory(*args, **{**options, "target": work})
        try:
            status = self._free.pop()
        except IndexError:  # the program has added workers with `_repopulate_pool`
            status = WorkerStatus(AnonymousFile(STATUS_SIZE), 0)
        vars(worker)[STATUS] = status
        status.reset()
        return worker

    def put(self, task: Any) -> None:
        if task is None:
            self._pipes.send(self._serializer.encode(None, None, TAG.pack(NO_JOB, 0, False)))
            return
        job, index, function, args, _ = task
        tag = TAG.pack(job, index, getattr(self._jobs.get(job), "_spawnsafe_may_fail", False))
        data = b"" if self._failure else self._serializer.encode(task, self._roots, tag)
        is_chunk = function is self._module.mapstar or function is self._module.starmapstar
        self._pending[job, index] = args[0][0] if is_chunk else function, is_chunk
        self._pipes.send(data)
        if self._failure and self._pending.pop((job, index), None):  # unless it has been failed already
            self._unreported = False
            raise self._failure

    def _roots(self, task: tuple) -> roots.PayloadRoots:
        return roots.of_pool_task(task, getattr(self._jobs.get(task[0]), "_spawnsafe_site", None))

    def get(self) -> Any:
        while True:
            result = self._serializer.decode(self._pipes.receive(), self._fail_result, self._result_roots)
            if result is None:
                return None
            if self._pending.pop(result[:2], None):
                if len(result) > 3:  # a failure of ours, for which `map` need not await its other chunks
                    self._fail_map_now(result[0])
                if not result[2][0] and timeouts.is_lost(result[2][1]):
                    self._note_loss(result[0], result[2][1])
                return result[:3]

    def _note_loss(self, job: int, error: Exception) -> None:
        """Keeps the report for the pool's end, in case the program never asks for this result."""
        is_interrupted = str(error).endswith("KeyboardInterrupt")  # whoever pressed Ctrl-C knows
        if (waiting := self._jobs.get(job)) is not None and not is_interrupted:
            self._losses.append(key := timeouts.key_of(waiting))
            timeouts.untold.setdefault(key, _errors().text_of_loss(error))

    def _result_roots(self, result: tuple) -> roots.PayloadRoots:
        return roots.of_outcome(result[2], chunked=self._pending.get(result[:2], (None, False))[1])

    def _fail_result(self, failure: LoadFailure, data: bytes) -> tuple:
        return *TAG.unpack_from(data, -TAG.size)[:2], (False, as_lost(failure.annotate())), True

    def _fail_map_now(self, job: int) -> None:
        if hasattr(self._jobs.get(job), "_number_left"):
            self._jobs[job]._number_left = 1

    def maintain(self, repopulate: Callable[[int], None]) -> None:
        if self._pipes.is_shut:
            time.sleep(0.02)  # the dead workers' sentinels no longer make the caller wait
            return
        dead = [worker for worker in self._workers if worker.exitcode is not None]
        for worker in dead:
            worker.join()
            if status := vars(worker).pop(STATUS, None):
                self._taken_by_exited += status.cells[RECEIVED]
                self._examine(worker, status)
                self._free.append(status)
            if self._pipes.is_shut:
                return  # they stay in the list, as `map` divides by its length
        if dead and self._give_up_at is not None:  # ever more slowly, as each failure prints a traceback
            self._terminating.wait(min(self._pause, self._give_up_at - time.monotonic()))
            self._pause = min(2 * self._pause, _RETRY_SECONDS)
        if dead:
            self._replace(dead, repopulate)

    def _replace(self, dead: list, repopulate: Callable[[int], None]) -> None:
        self._workers[:] = [worker for worker in self._workers if worker not in dead]
        try:
            repopulate(self._size)
        except Exception as error:
            self._workers += dead
            self._fail_everything(error)

    def _examine(self, worker: Any, status: WorkerStatus) -> None:
        state, key = status.cells[STATE], (status.cells[JOB], status.cells[INDEX])
        if state == statuses.STARTING:
            self._count_failed_start(worker, status)
            return
        self._give_up_at = None
        if state == statuses.IDLE:
            if worker.exitcode != 0:
                self._pipes.recover_lock(state)
        elif state == statuses.RUNNING:
            self._pipes.recover_lock(state)
            error = _errors().died_in_task(worker, status.error_text(), self._pending.get(key, (None,))[0])
            self._pipes.put_result(self._serializer.encode((*key, (False, as_lost(error)), True)))
        elif state == statuses.LISTENING and self._pipes.sent == self._taken():
            self._pipes.recover_lock(state)  # it was only waiting
        else:
            self._fail_everything(_errors().died_in_message(worker))

    def _count_failed_start(self, worker: Any, status: WorkerStatus) -> None:
        """Shrinks or fails the pool once its retries are used up.

        They go on for a few seconds, as an initializer may be waiting for something.
        """
        if self._give_up_at is None:
            self._give_up_at, self._tries, self._pause = time.monotonic() + _RETRY_SECONDS, 0, _FIRST_PAUSE
        self._tries += 1
        if not status.cells[FATAL] and (
            time.monotonic() < self._give_up_at or self._tries <= _FEWEST_RETRIES
        ):
            if self._tries == 1:
                _errors().will_retry(status.error_text(), self._initializer)
            return
        self._size -= 1
        if self._size == 0 or status.cells[FATAL]:
            self._fail_everything(_errors().never_started(worker, status.error_text(), self._initializer))
        elif any(other.cells[STATE] != statuses.STARTING for other in statuses.of(self._workers)):
            _errors().pool_shrank()

    def _taken(self) -> int:
        return self._taken_by_exited + sum(status.cells[RECEIVED] for status in statuses.of(self._workers))

    def _fail_everything(self, error: Exception) -> None:
        self._results.put = self._pipes.wake_result_thread
        self._pipes.shut()
        self._unreported, self._failure = True, as_lost(error)
        for job, index in list(self._pending):
            if self._pending.pop((job, index), None):
                self._unreported = False
                self._note_loss(job, error)
                with suppress(KeyError):
                    self._jobs[job]._set(index, (False, error))

    def terminate(self) -> None:
        self._terminating.set()
        if self._unreported:  # it broke, and no task was there to tell of it
            from spawnsafe.report.publish import say

            say(str(self._failure))
        for key in self._losses:
            if text := timeouts.untold.pop(key, None):
                timeouts.tell(text)
        self._results.put = self._pipes.wake_result_thread
        self._pipes.stop_tasks()
        if self._pipes.is_shut:
            dict.clear(self._jobs)  # the pool insists on it once its result thread has ended


def _errors() -> Any:
    from spawnsafe.hooks.pool import errors  # a healthy pool never loads it

    return errors
