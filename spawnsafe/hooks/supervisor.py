"""Watches over one pool from the parent, so that no task is waited for in vain.

The pool's task thread calls `put`, its result thread `get`, and its worker thread `maintain`.
A worker that dies in a task fails that task and is replaced. One that dies halfway through a
message has left a queue unreadable, so the pool is stopped and every task fails.
"""

from __future__ import annotations

import pickle
import threading
import time
from contextlib import suppress
from functools import partial
from multiprocessing import pool as pools

from spawnsafe.hooks import messages, routes, seats
from spawnsafe.hooks.pool_worker import CHUNK_RUNNERS, NO_JOB, TAG, work
from spawnsafe.hooks.seats import HOPELESS, INDEX, JOB, RECEIVED, SEAT, SEAT_SIZE, STATE, Seat
from spawnsafe.hooks.tasks import TaskEncoder
from spawnsafe.report.errors import TransferError
from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_READING, _WRITING = (seats.LISTENING, seats.TAKING), (seats.ANSWERING,)
_TERMINATED = TransferError("spawnsafe: the pool was terminated")


class Supervisor:
    def __init__(self, pool: Any) -> None:
        file = AnonymousFile(pool._processes * SEAT_SIZE)
        memory = file.map()
        self._free = [Seat(file, number, memory) for number in range(pool._processes)]
        # Nothing here may refer to the pool, which terminates when it is collected.
        self._workers, self._jobs, self._size = pool._pool, pool._cache, pool._processes
        self._task_queue, self._results = vars(pool._inqueue), pool._outqueue
        self._send, self._receive = pool._inqueue._writer._send_bytes, pool._outqueue._reader._recv_bytes
        self._encode = TaskEncoder(self._task_queue).encode
        self._initializer = routes.function_name(pool._initializer) if pool._initializer else None
        self._retries = pool._processes
        # For each task that was sent: its function, and whether it is a chunk of a `map`.
        self._pending: dict[Any, tuple[Any, bool]] = {}
        self._sent = self._taken_by_departed = 0
        self._stopped: Exception | None = None
        self._stopping, self._waking = threading.Lock(), threading.Lock()
        self._unheard = self._sending = self._terminating = self._results_held = False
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
        self._sending = True
        try:
            if self._terminating:
                return  # nobody will read it, so it could block for ever
            if task is None:
                key, data = None, messages.encode(None, None, TAG.pack(NO_JOB, 0))
            elif self._stopped:
                self._unheard = False
                raise self._stopped
            else:
                key = task[:2]
                data = self._encode(task, self._route, TAG.pack(*key))
                chunked = id(task[2]) in CHUNK_RUNNERS
                self._pending[key] = task[3][0][0] if chunked else task[2], chunked
            self._sent += 1
            try:
                self._send(data)
            except OSError:
                if not self._stopped:
                    raise
                if self._pending.pop(key, None):  # unless `_fail_everything` has failed it already
                    raise self._stopped from None
        finally:
            self._sending = False

    def _route(self, task: tuple) -> routes.Route:
        return routes.of_pool_task(task, getattr(self._jobs.get(task[0]), "_spawnsafe_site", None))

    def get(self) -> Any:
        while True:
            result = messages.decode(self._receive().getvalue(), self._fail_result, self._result_route)
            if result is None:
                return None
            if self._pending.pop(result[:2], None):
                if len(result) > 3:  # a failure of ours, for which `map` need not await its other chunks
                    self._hurry(result[0])
                return result[:3]

    def _result_route(self, result: tuple) -> routes.Route:
        return routes.of_outcome(result[2], chunked=self._pending.get(result[:2], (None, False))[1])

    def _fail_result(self, failure: Any, data: bytes) -> tuple:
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
            self._fail_everything(error)

    def _examine(self, worker: Any, seat: Seat) -> None:
        state, key = seat.cells[STATE], (seat.cells[JOB], seat.cells[INDEX])
        if state == seats.STARTING:
            self._count_false_start(worker, seat)
            return
        self._retries = self._size
        if state == seats.IDLE:
            if worker.exitcode != 0:
                self._release_if_orphaned(self._task_queue["_rlock"], _READING)
        elif state == seats.RUNNING:
            self._release_if_orphaned(self._results._wlock, _WRITING)
            error = _obituary().died_in_task(worker, seat.last_words(), self._pending.get(key, (None,))[0])
            self._put_result((*key, (False, error), True))
        elif state == seats.LISTENING and self._sent == self._taken():
            self._task_queue["_rlock"].release()  # it was only waiting, and took the lock with it
        else:
            self._fail_everything(_obituary().died_in_message(worker))

    def _count_false_start(self, worker: Any, seat: Seat) -> None:
        """Each worker gets a second try, as an initializer may have failed by chance."""
        self._retries -= 1
        if self._retries >= 0 and not seat.cells[HOPELESS]:
            return
        self._size -= 1
        if self._size == 0 or seat.cells[HOPELESS]:
            self._fail_everything(_obituary().never_started(worker, seat.last_words(), self._initializer))
        elif any(other.cells[STATE] != seats.STARTING for other in self._seats()):
            _obituary().pool_shrank()

    def _seats(self, *, alive: bool = False) -> list[Seat]:
        workers = [worker for worker in list(self._workers) if not alive or worker.exitcode is None]
        return list(filter(None, (vars(worker).get(SEAT) for worker in workers)))

    def _taken(self) -> int:
        return self._taken_by_departed + sum(seat.cells[RECEIVED] for seat in self._seats())

    def _take(self, lock: Any, states: tuple, *, alive: bool) -> bool | None:
        """True with the lock, False if a worker has it, and None if nobody owns up to it for a while."""
        for _ in range(5):
            if lock.acquire(timeout=0.05):
                return True
            if any(seat.cells[STATE] in states for seat in self._seats(alive=alive)):
                return False
        return None

    def _release_if_orphaned(self, lock: Any, states: tuple) -> None:
        """A worker can die between taking a lock and noting that it has."""
        if lock and self._take(lock, states, alive=False) is not False:
            lock.release()

    def _acquire(self, lock: Any, states: tuple) -> bool:
        """Gives up if the lock has died with a worker."""
        while not self._stopped and not self._results_held:
            taken = self._take(lock, states, alive=True)
            if taken or (taken is None and any(worker.exitcode for worker in list(self._workers))):
                return bool(taken)
        return False

    def _put_result(self, message: object) -> None:
        data, lock = messages.encode(message), self._results._wlock
        if self._stopped or (lock and not self._acquire(lock, _WRITING)):
            return  # the next dead worker that is examined fails this task with the rest
        try:
            self._results._writer.send_bytes(data)
        finally:
            if lock:
                lock.release()

    def _wake_result_thread(self, sentinel: None) -> None:
        """Keeps the lock, so that no worker is terminated halfway through a result that is being read."""
        with self._waking:
            lock = self._results._wlock
            if not (self._stopped or self._results_held or not lock or lock.acquire(timeout=1)):
                self._stop(_TERMINATED)  # its holder is dead, or writes with nobody reading
            self._results_held = True
            if not self._stopped and not self._results._reader.poll():  # any message wakes it
                self._results._writer.send(sentinel)

    def _stop(self, error: Exception) -> None:
        """With the workers gone, closing our own ends frees the threads that are blocked on either pipe."""
        with self._stopping:
            if self._stopped:
                return
            self._stopped = error
            self._results.put = self._wake_result_thread
            for worker in (workers := list(self._workers)):
                worker.kill()
            for worker in workers:
                worker.join()
            self._task_queue["_reader"].close()
            self._results._writer.close()

    def _fail_everything(self, error: Exception) -> None:
        self._stop(error)
        waiting = [key for key in list(self._pending) if self._pending.pop(key, None)]
        self._unheard = not waiting
        for job, index in waiting:
            with suppress(KeyError):
                self._jobs[job]._set(index, (False, error))

    def drain(self, task_handler: Any) -> None:
        """The first step of terminating the pool, which must not wait for a lock that a dead worker holds."""
        if self._unheard:  # it broke, and no task was there to tell of it
            from spawnsafe.report.publish import say

            say(str(self._stopped))
        self._results.put = self._wake_result_thread
        if not self._acquire(self._task_queue["_rlock"], _READING):
            self._stop(_TERMINATED)
            dict.clear(self._jobs)  # the pool insists on it once its result thread has ended
        self._terminating, reader = True, self._task_queue["_reader"]
        while not self._stopped and self._sending and threading.current_thread() is not task_handler:
            if reader.poll(0.001):
                with suppress(Exception):  # loading a task gives back the descriptors in it
                    pickle.loads(reader.recv_bytes())


def _obituary() -> Any:
    from spawnsafe.hooks import obituary

    return obituary
