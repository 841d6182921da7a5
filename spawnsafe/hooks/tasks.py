"""Pickles a task for a pool or an executor, with the globals that its code reads."""

from __future__ import annotations

from types import FunctionType

from spawnsafe.hooks import inheritance, messages
from spawnsafe.hooks.transfer import Transfer
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ESTATE = "_spawnsafe_estate"  # on the queue through which a pool's tasks go


class TaskEncoder:
    """For the one thread that feeds a queue."""

    def __init__(self, queue_attributes: dict) -> None:
        self._queue = queue_attributes
        self._code: list[object] = []

    def _collect(self, obj: object) -> Any:
        if type(obj) is FunctionType or issubclass(type(obj), type):
            self._code.append(obj)
        return NotImplemented

    def encode(self, task: object, describe: messages.Describe, tag: bytes = b"") -> bytes:
        estate = self._queue.get(ESTATE)
        if estate is None:  # forked workers have inherited everything
            return messages.encode(task, describe, tag)
        encoder = messages.Encoder.borrow()
        pickler = encoder.pickler
        if settings.fix or settings.has_decorated or hasattr(pickler, "reducer_override"):
            Transfer(pickler, task, None, describe).send_message(encoder.buffer, estate)
            return encoder.give_back(tag)
        code = self._code = []
        pickler.reducer_override = self._collect
        try:
            messages.plain_dump(pickler, task)
        except Exception as error:
            messages.explain(error, pickler, task, None, describe)
            raise
        del pickler.reducer_override
        if estate.may_add_to(code):
            inheritance.add_to_task(Transfer(pickler, task, None, describe), encoder.buffer, estate, code)
        return encoder.give_back(tag)
