"""A few bytes of shared memory for each pool worker, which say what it was doing if it dies."""

from __future__ import annotations

from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SEAT = "_spawnsafe_seat"  # on the worker's Process object
SEAT_SIZE = 1 << 16
_HEADER = 64

STATE, JOB, INDEX, RECEIVED, WORDS, HOPELESS = range(6)
# While LISTENING and TAKING it holds the lock of the task queue, and while ANSWERING that of the results.
STARTING, IDLE, LISTENING, TAKING, RUNNING, ANSWERING = range(6)

mine: Seat | None = None  # given to a spawned worker before it imports or loads anything


class Seat:
    def __init__(self, file: AnonymousFile, number: int, memory: Any = None) -> None:
        self.file, self.number = file, number
        self._view = memoryview(memory or file.map())[number * SEAT_SIZE : (number + 1) * SEAT_SIZE]
        self.cells = self._view[:_HEADER].cast("q")

    def __reduce__(self) -> tuple:
        return _own_seat, ()

    def reset(self) -> None:
        self._view[:_HEADER] = bytes(_HEADER)

    def leave_words(self, text: str, *, hopeless: bool = False) -> None:
        """`hopeless` says that another worker would fail in the same way."""
        words = text.encode(errors="backslashreplace")[-(SEAT_SIZE - _HEADER) :]
        self._view[_HEADER : _HEADER + len(words)] = words
        self.cells[WORDS], self.cells[HOPELESS] = len(words), hopeless

    def last_words(self) -> str:
        return bytes(self._view[_HEADER : _HEADER + self.cells[WORDS]]).decode(errors="replace")


def of(workers: list) -> list[Seat]:
    return list(filter(None, (vars(worker).get(SEAT) for worker in list(workers))))


def _own_seat() -> Seat | None:
    return mine
