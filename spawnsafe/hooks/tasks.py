"""Pickles a task for a pool or an executor, with the globals that its code reads."""

from __future__ import annotations

from io import BytesIO
from multiprocessing.reduction import ForkingPickler
from types import FunctionType

from spawnsafe.hooks import inheritance, messages
from spawnsafe.hooks.transfer import Transfer
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ESTATE = "_spawnsafe_estate"  # on the queue through which a pool's tasks go


def encode_task(task: object, describe: messages.Describe, queue_attributes: dict) -> BytesIO:
    estate = queue_attributes.get(ESTATE)
    if estate is None:  # forked workers have inherited everything
        return messages.encode(task, None, describe)
    buffer = BytesIO()
    pickler: Any = ForkingPickler(buffer)
    if settings.fix or settings.has_decorated or hasattr(pickler, "reducer_override"):
        Transfer(pickler, task, None, describe).send_message(buffer, estate)
        return buffer
    code = []

    def collect(obj: object) -> Any:
        if type(obj) is FunctionType or issubclass(type(obj), type):
            code.append(obj)
        return NotImplemented

    pickler.reducer_override = collect
    try:
        messages.plain_dump(pickler, task)
    except Exception as error:
        messages.explain(error, pickler, task, None, describe)
        raise
    del pickler.reducer_override
    if estate.may_add_to(code):
        inheritance.add_to_task(Transfer(pickler, task, None, describe), buffer, estate, code)
    return buffer
