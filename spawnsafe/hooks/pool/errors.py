"""The errors for a pool worker that has died, with the evidence that is left of why."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from spawnsafe.diagnose.locate import definition
from spawnsafe.program import places
from spawnsafe.report import publish
from spawnsafe.report.errors import TransferError
from spawnsafe.report.model import Finding, Report
from spawnsafe.report.outcomes import REFUSED
from spawnsafe.send.roots import function_name

_ADVICE = {
    "SIGKILL": "this is usually the out-of-memory killer: use fewer workers or smaller tasks",
    "SIGBUS": "usually shared memory ran out: enlarge /dev/shm, as with docker run --shm-size",
    "SIGSEGV": "compiled code crashed: run with PYTHONFAULTHANDLER=1 to see where",
    "SIGABRT": "compiled code gave up: run with PYTHONFAULTHANDLER=1 to see where",
}
_NO_EXIT = "return or raise instead of ending the process"


def _signal_name(worker: Any) -> str | None:
    names = {-number.value: number.name for number in signal.Signals}
    return names.get(worker.exitcode)


def _ending(worker: Any) -> str:
    name = _signal_name(worker)
    return f"was killed by {name}" if name else f"exited with code {worker.exitcode}"


def _size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def _evidence() -> Iterator[str]:
    import psutil

    memory = psutil.virtual_memory()
    yield f"memory         {_size(memory.available)} free of {_size(memory.total)}, now that it is gone"
    if sys.platform == "win32":
        yield f"handles        {psutil.Process().num_handles()} open in the parent"
        return
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    yield f"descriptors    {psutil.Process().num_fds()} open in the parent, of {limit}"
    if os.path.isdir("/dev/shm"):
        shared = psutil.disk_usage("/dev/shm")
        yield f"shared memory  {_size(shared.free)} free of {_size(shared.total)} in /dev/shm"


def _error(
    title: str, path: str, name: str, reason: str, advice: str, words: str, function: object = None
) -> TransferError:
    try:
        evidence = "\n".join(f"  {line}" for line in _evidence())
    except Exception as error:  # such as running out of descriptors, which is evidence too
        evidence = f"  reading the machine's state failed: {error}"
    place = definition(function)
    finding = Finding(path, "dead worker", name, reason, advice, REFUSED, **places.fields(place))
    return publish.failure(
        Report(title, [finding], epilogue="\n\n".join(filter(None, [evidence, words.strip()])))
    )


def died_in_task(worker: Any, words: str, function: object) -> TransferError:
    reason = (
        f"{worker.name} (pid {worker.pid}) {_ending(worker)} while it ran this task, whose result is lost"
    )
    advice = _ADVICE.get(
        _signal_name(worker) or "", _NO_EXIT if worker.exitcode >= 0 else "find out who sent the signal"
    )
    return _error("a pool worker died", "func", function_name(function), reason, advice, words, function)


def died_in_message(worker: Any) -> TransferError:
    reason = f"it {_ending(worker)} while a message was on its way, so the pool's queues cannot be trusted"
    advice = _ADVICE.get(_signal_name(worker) or "", "start a new pool")
    return _error("a pool worker died, and the pool has stopped", "process", worker.name, reason, advice, "")


def never_started(worker: Any, words: str, initializer: str | None) -> TransferError:
    if "\nspawnsafe: " in words:
        return TransferError(f"no pool worker can start:\n{words}")
    last_line = words.strip().rpartition("\n")[2].partition(":")[0]
    ran = initializer and "in worker\n" in words
    reason = (
        f"it raises {last_line} in each worker"
        if words
        else f"each worker {_ending(worker)} before its first task"
    )
    path, name = (
        ("initializer", initializer)
        if initializer and (ran or not words)
        else ("process", "the script's import")
    )
    return _error(
        "no pool worker can start", path, name, reason, "correct that error, then start a new pool", words
    )


def text_of_loss(error: Exception) -> str:
    """Its message and report, wherever that is attached."""
    parts = [error, *vars(error).get("__notes__", ())]
    return "\n".join(
        map(str, [*parts, error.__cause__] if isinstance(error.__cause__, TransferError) else parts)
    )


def will_retry(words: str, initializer: str | None) -> None:
    what = f"in its initializer, {initializer}" if initializer and "in worker\n" in words else "to start"
    publish.say_once(f"a pool worker has failed {what}. The pool tries again for a few seconds.")


def pool_shrank() -> None:
    publish.say_once("a pool worker keeps failing to start, so the pool goes on without it")
