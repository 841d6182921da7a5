"""loky, and so joblib. Its workers are never forked, so they get reports and repairs but inherit nothing."""

from __future__ import annotations

import functools
from io import BytesIO

from spawnsafe.hooks import serializers
from spawnsafe.hooks.neighbours import joblib_pool, loadable
from spawnsafe.system import settings
from spawnsafe.system.handover import attempt, spawning_popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.hooks.patching import Patches
    from spawnsafe.system.anonymous import AnonymousFile


def patch(reduction: Any, patches: Patches) -> None:
    """Wraps `dump`, through which loky writes each message and each worker's start."""
    original = reduction.dump

    @functools.wraps(original)
    def dump(obj: Any, file: Any, reducers: dict | None = None, protocol: int | None = None) -> None:
        if not settings.installed:
            return original(obj, file, reducers, protocol)
        if type(obj) is dict and "sys_path" in obj and "authkey" in obj:
            return original(obj | {"spawnsafe": _boot_call(obj["sys_path"])}, file, reducers, protocol)
        if reducers and (settings.fix or settings.has_decorated):  # only repairs make a second attempt
            reducers = {cls: _once(reducer) for cls, reducer in reducers.items()}
        # On Windows a start is written straight to the pipe, from which nothing can be taken back.
        buffer = BytesIO() if spawning_popen() or type(file) is not BytesIO or file.tell() else file
        try:
            with attempt():
                original(obj, buffer, reducers, protocol)
        except Exception as error:
            from spawnsafe.send.neighbour import NeighbourSender

            theirs = functools.partial(reduction.get_loky_pickler(), reducers=reducers, protocol=protocol)
            NeighbourSender(theirs, buffer, obj, protocol, None).after_failure(error)
        if spawning_popen():
            from spawnsafe.kinds.kind import Call

            original(Call(_load_process, buffer.getvalue()), file)
        elif buffer is not file:
            file.write(buffer.getbuffer())
        return None

    patches.set(reduction, "dump", dump)
    serializers.makers["joblib.pool"] = joblib_pool.serializer  # joblib always imports its loky
    loadable.patch(reduction.get_loky_pickler(), patches)


def _load_process(data: bytes) -> object:
    """In the worker, so that a failure is explained."""
    from spawnsafe.send.decode import decode
    from spawnsafe.send.roots import of_process

    return decode(data, describe=functools.partial(of_process, method="loky"))


def _once(reducer: Callable[[Any], tuple]) -> Callable[[Any], tuple]:
    """Gives a second attempt the first one's answers, as joblib counts each array that it sends."""
    answers: dict[int, tuple] = {}

    def reduce(obj: object) -> Any:
        if id(obj) not in answers:
            answers[id(obj)] = obj, reducer(obj)
        return answers[id(obj)][1]

    reduce.__module__ = getattr(reducer, "__module__", "")
    return reduce


def _boot_call(path: list[str]) -> object:
    from spawnsafe.hooks.start import boot_code
    from spawnsafe.report.errors import TransferError
    from spawnsafe.system import said, stop

    if settings.fix:
        stop.watch(TransferError)
    return boot_code.as_pickled_call(path, _boot, settings.snapshot(), said.share())


def _boot(configure: Callable[[dict], None], mode: dict, said_file: AnonymousFile | None) -> None:
    """In the worker, whose results need the same care."""
    from spawnsafe.system import said

    said.adopt(said_file)
    configure(mode)
