"""A few bytes of shared memory for each pool worker, which say what it was doing if it dies."""

from __future__ import annotations

from spawnsafe.kinds.kind import Call
from spawnsafe.send.roots import STATUS
from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STATUS_SIZE = 1 << 16
_HEADER = 64

STATE, JOB, INDEX, RECEIVED, TEXT_LENGTH, FATAL = range(6)
# While LISTENING and TAKING it holds the lock of the task queue, and while ANSWERING that of the results.
STARTING, IDLE, LISTENING, TAKING, RUNNING, ANSWERING = range(6)

_received: dict[int, WorkerStatus] = {}  # in a spawned worker, by number


class WorkerStatus:
    def __init__(self, file: AnonymousFile, number: int, memory: Any = None) -> None:
        self.file, self.number = file, number
        self._view = memoryview(memory or file.map())[number * STATUS_SIZE : (number + 1) * STATUS_SIZE]
        self.cells = self._view[:_HEADER].cast("q")

    def __reduce__(self) -> tuple:
        return _received_status, (self.number,)

    def for_worker(self) -> Any:
        """Arrives before the worker imports anything. The Process, which comes later, only refers to it."""
        return Call(_receive, self.file, self.number)

    def reset(self) -> None:
        self._view[:_HEADER] = bytes(_HEADER)

    def record_error(self, text: str, *, fatal: bool = False) -> None:
        """Keeps an error's text for the parent.

        `fatal` says that another worker would fail in the same way.
        """
        words = text.encode(errors="backslashreplace")[-(STATUS_SIZE - _HEADER) :]
        self._view[_HEADER : _HEADER + len(words)] = words
        self.cells[TEXT_LENGTH], self.cells[FATAL] = len(words), fatal

    def error_text(self) -> str:
        return bytes(self._view[_HEADER : _HEADER + self.cells[TEXT_LENGTH]]).decode(errors="replace")


def of(workers: list) -> list[WorkerStatus]:
    return list(filter(None, (vars(worker).get(STATUS) for worker in list(workers))))


def _receive(file: AnonymousFile, number: int) -> WorkerStatus:
    _received[number] = WorkerStatus(file, number)
    return _received[number]


def _received_status(number: int) -> WorkerStatus | None:
    return _received.get(number)
