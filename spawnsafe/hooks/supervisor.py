"""Watches over one pool from the parent, so that no task is waited for in vain.

The pool's task thread calls `put`, its result thread `get`, and its worker thread `maintain`.
A worker that dies in a task fails that task and is replaced. One that dies halfway through a
message has left a queue unreadable, so the pool is stopped and every task fails.
"""

from __future__ import annotations

import pickle
import time
from contextlib import suppress
from functools import partial
from multiprocessing import pool as pools

from spawnsafe.hooks import messages, routes, seats
from spawnsafe.hooks.pool_worker import NO_JOB, TAG, work
from spawnsafe.hooks.seats import HOPELESS, INDEX, JOB, RECEIVED, SEAT, SEAT_SIZE, STATE, Seat
from spawnsafe.hooks.tasks import encode_task
from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Supervisor:
    def __init__(self, pool: Any) -> None:
        file = AnonymousFile(pool._processes * SEAT_SIZE)
        memory = file.map()
        self._free = [Seat(file, number, memory) for number in range(pool._processes)]
        # Nothing here may refer to the pool, which terminates when it is collected.
        self._workers, self._jobs, self._size = pool._pool, pool._cache, pool._processes
        self._task_queue, self._results = vars(pool._inqueue), pool._outqueue
        self._send, self._receive = pool._inqueue._writer.send_bytes, pool._outqueue._reader.recv_bytes
        self._initializer = routes.function_name(pool._initializer) if pool._initializer else None
        self._retries = pool._processes
        self._pending: dict[
            tuple[int, int], Any
        ] = {}  # for each task sent: its function, and if it is a chunk
        self._sent = self._taken_by_departed = 0
        self._stopped: Exception | None = None
        self._unheard = False
        pool._quick_put, pool._quick_get = self.put, self.get
        pool.Process = partial(self._make_worker, pool.Process)

    def _make_worker(self, factory: Any, *args: Any, **options: Any) -> Any:
        if options.get("target") is not pools.worker:  # type: ignore[attr-defined]
            return factory(*args, **options)
        worker = factory(*args, **{**options, "target": work})
        seat = vars(worker)[SEAT] = self._free.pop()
        seat.reset()
        return worker

    def put(self, task: Any) -> None:
        if task is None:
            key, buffer = (NO_JOB, 0), messages.encode(None)
        elif self._stopped:
            self._unheard = False
            raise self._stopped
        else:
            key, buffer = task[:2], encode_task(task, self._route, self._task_queue)
            function = task[2]
            chunked = function is pools.mapstar or function is pools.starmapstar  # type: ignore[attr-defined]
            self._pending[key] = task[3][0][0] if chunked else function, chunked
        buffer.write(TAG.pack(*key))
        self._sent += 1
        try:
            self._send(buffer.getbuffer())
        except OSError:
            if not self._stopped:
                raise
            if self._pending.pop(key, None):  # unless `_stop` has failed it already
                raise self._stopped from None

    def _route(self, task: tuple) -> routes.Route:
        return routes.of_pool_task(task, getattr(self._jobs.get(task[0]), "_spawnsafe_site", None))

    def get(self) -> Any:
        while True:
            data = self._receive()
            result = messages.decode(data, partial(self._fail_result, data), self._result_route)
            if result is None:
                return None
            if self._pending.pop(result[:2], None):
                if len(result) > 3:  # a failure of ours, for which `map` need not await its other chunks
                    self._hurry(result[0])
                return result[:3]

    def _result_route(self, result: tuple) -> routes.Route:
        return routes.of_outcome(*result[2], chunked=self._pending.get(result[:2], (None, False))[1])

    def _fail_result(self, data: bytes, failure: Any) -> tuple:
        return *TAG.unpack_from(data, -TAG.size), (False, failure.annotate()), True

    def _hurry(self, job: int) -> None:
        if hasattr(self._jobs.get(job), "_number_left"):
            self._jobs[job]._number_left = 1

    def maintain(self, repopulate: Callable[[int], None]) -> None:
        if self._stopped:
            time.sleep(0.02)  # the dead workers' sentinels no longer make the caller wait
            return
        dead = [worker for worker in self._workers if worker.exitcode is not None]
        for worker in dead:
            worker.join()
            if seat := vars(worker).pop(SEAT, None):
                self._taken_by_departed += seat.cells[RECEIVED]
                self._examine(worker, seat)
                self._free.append(seat)
            if self._stopped:
                return  # they stay in the list, as `map` divides by its length
        if dead:
            self._replace(dead, repopulate)

    def _replace(self, dead: list, repopulate: Callable[[int], None]) -> None:
        self._workers[:] = [worker for worker in self._workers if worker not in dead]
        try:
            repopulate(self._size)
        except Exception as error:
            self._workers += dead
            self._stop(error)

    def _examine(self, worker: Any, seat: Seat) -> None:
        state, key = seat.cells[STATE], (seat.cells[JOB], seat.cells[INDEX])
        if state != seats.STARTING:
            self._retries = self._size
        if state == seats.IDLE:
            return
        from spawnsafe.hooks import obituary

        if state == seats.STARTING:
            self._retries -= 1
            if self._retries < 0 or seat.cells[HOPELESS]:
                self._size -= 1
                if self._size == 0 or seat.cells[HOPELESS]:
                    self._stop(obituary.never_started(worker, seat.last_words(), self._initializer))
                elif any(
                    vars(other)[SEAT].cells[STATE] != seats.STARTING
                    for other in self._workers
                    if SEAT in vars(other)
                ):
                    obituary.pool_shrank()
        elif state == seats.RUNNING:
            function = self._pending.get(key, (None,))[0]
            self._results.put(
                (*key, (False, obituary.died_in_task(worker, seat.last_words(), function)), True)
            )
        elif state == seats.LISTENING and self._sent == self._taken():
            self._task_queue["_rlock"].release()  # it was only waiting, and took the lock with it
        else:
            self._stop(obituary.died_in_message(worker))

    def _taken(self) -> int:
        seated = [vars(worker)[SEAT] for worker in self._workers if SEAT in vars(worker)]
        return self._taken_by_departed + sum(seat.cells[RECEIVED] for seat in seated)

    def _stop(self, error: Exception) -> None:
        self._stopped = error
        for worker in self._workers:
            worker.kill()
        for worker in self._workers:
            worker.join()
        # With the workers gone, this frees the threads that are blocked on either pipe.
        self._results.put = lambda message: None
        self._task_queue["_reader"].close()
        self._results._writer.close()
        waiting = [key for key in list(self._pending) if self._pending.pop(key, None)]
        for job, index in waiting:
            with suppress(KeyError):
                self._jobs[job]._set(index, (False, error))
        self._unheard = not waiting

    def drain(self, task_handler: Any) -> None:
        """Frees the task thread when the pool terminates. A dead worker may hold the lock for ever."""
        if self._unheard:  # it broke, and no task was there to tell of it
            from spawnsafe.report.publish import say

            say(str(self._stopped))
        reader, lock = self._task_queue["_reader"], self._task_queue["_rlock"]
        while not self._stopped and not lock.acquire(timeout=0.1):
            gone = [vars(worker).get(SEAT) for worker in self._workers if worker.exitcode is not None]
            if any(seat and seat.cells[STATE] in (seats.LISTENING, seats.TAKING) for seat in gone):
                from spawnsafe.report.errors import TransferError

                self._stop(TransferError("spawnsafe: the pool was terminated"))
        while not self._stopped and task_handler.is_alive() and reader.poll():
            with suppress(Exception):  # loading a task gives back the descriptors in it
                pickle.loads(reader.recv_bytes())
            time.sleep(0)
