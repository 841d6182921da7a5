"""The parent's ends of a pool's two queues, used so that no dead worker can block a thread for ever."""

from __future__ import annotations

import os
import pickle
import threading
import time
from contextlib import suppress

from spawnsafe.hooks.pool import status as statuses
from spawnsafe.hooks.pool.reading import Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_READING, _WRITING = (statuses.LISTENING, statuses.TAKING), (statuses.ANSWERING,)
_PADDING = bytes(4000)  # an empty pipe always has room for it


class Pipes:
    def __init__(self, pool: Any) -> None:
        tasks, results, self._workers = pool._inqueue, pool._outqueue, pool._pool
        self._task_reader, self._task_lock = tasks._reader, tasks._rlock
        self._result_reader, self._result_writer = results._reader, results._writer
        self._result_lock = results._wlock  # None on Windows, which writes whole messages
        self._send, self._receive = tasks._writer._send_bytes, Reader(results._reader).next_message
        self._sender = self._receiver = 0  # the threads that are inside those two calls
        self._shutting, self._waking = threading.Lock(), threading.Lock()
        self._terminating = self._results_held = self.is_shut = False
        self.sent = 0

    def send(self, data: bytes) -> None:
        """Drops what nobody would read."""
        self._sender = threading.get_ident()
        try:
            if not (self._terminating or self.is_shut):
                self.sent += 1
                self._send(data)
        finally:
            self._sender = 0

    def receive(self) -> bytes:
        self._receiver = threading.get_ident()
        try:
            data: bytes = b"" if self.is_shut else self._receive()
        finally:
            self._receiver = 0
        if self.is_shut:
            raise EOFError  # which ends the result thread quietly
        return data

    def put_result(self, data: bytes) -> None:
        """Sends a result on a dead worker's behalf.

        If the lock has died, the worker that held it is examined next, and every task fails with it.
        """
        lock = self._result_lock
        if self.is_shut or (lock and not self._acquire(lock, _WRITING)):
            return
        try:
            self._result_writer.send_bytes(data)
        finally:
            if lock:
                lock.release()

    def _take(self, lock: Any, states: tuple, *, alive: bool) -> bool | None:
        """True with the lock, False if a worker has it, and None if nobody owns up to it for a while."""
        for _ in range(5):
            if lock.acquire(timeout=0.05):
                return True
            workers = [worker for worker in list(self._workers) if not alive or worker.exitcode is None]
            if any(status.cells[statuses.STATE] in states for status in statuses.of(workers)):
                return False
        return None

    def _acquire(self, lock: Any, states: tuple) -> bool:
        """Gives up if the lock has died with a worker."""
        while not (self.is_shut or self._results_held):
            taken = self._take(lock, states, alive=True)
            if taken or (taken is None and any(worker.exitcode for worker in list(self._workers))):
                return bool(taken)
        return False

    def recover_lock(self, state: int) -> None:
        """Frees the lock that a worker which died in this state had taken, or may just have taken."""
        lock, states = (
            (self._result_lock, _WRITING) if state == statuses.RUNNING else (self._task_lock, _READING)
        )
        if state == statuses.LISTENING or (lock and self._take(lock, states, alive=False) is not False):
            lock.release()

    def shut(self) -> None:
        """Kills the workers, and lets the pool's threads finish the messages that they are blocked on.

        Closing our ends would not wake them: other forked children may hold the pipes open.
        """
        with self._shutting:
            self.is_shut = True
            for worker in (workers := list(self._workers)):
                worker.kill()
            for worker in workers:
                worker.join()
            nobody = (0, threading.get_ident())
            while self._sender not in nobody:
                if self._task_reader.poll(0.001):
                    self._discard_some()
            while self._receiver not in nobody:
                if not self._result_reader.poll():
                    self._result_writer.send_bytes(_PADDING)
                time.sleep(0)

    def _discard_some(self) -> None:
        if os.name == "nt":
            self._task_reader.recv_bytes()
        else:  # a dead worker may have read the message's length
            os.read(self._task_reader.fileno(), 1 << 16)

    def stop_tasks(self) -> None:
        """The first step of terminating the pool."""
        if not self._acquire(self._task_lock, _READING):
            self.shut()
        self._terminating = True
        while self._sender not in (0, threading.get_ident()):
            if self._task_reader.poll(0.001):
                with suppress(Exception):  # loading a task gives back the descriptors in it
                    pickle.loads(self._task_reader.recv_bytes())

    def wake_result_thread(self, sentinel: None) -> None:
        """Keeps the lock, so that no worker is terminated halfway through a result that is being read."""
        with self._waking:
            lock = self._result_lock
            if not (self.is_shut or self._results_held or not lock or lock.acquire(timeout=1)):
                self.shut()  # its holder is dead, or writes with nobody reading
            self._results_held = True
            if not self.is_shut and not self._result_reader.poll():  # any message wakes it
                self._result_writer.send(sentinel)
