"""Whether a fork of the template would be the same as a freshly spawned process. Linux only."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from spawnsafe.program.ownership import frames
from spawnsafe.system import audit

_TORCH_CODE_FOLDER = "torch.distributed.nn.jit.instantiator"


def open_files() -> dict[str, str]:
    paths = {fd: f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")}
    return {fd: os.readlink(path) for fd, path in paths.items() if os.path.lexists(path)}


@contextmanager
def temporary_files() -> Iterator[list[str]]:
    """A list to which each temporary file or folder is added, as it is made."""
    paths: list[str] = []

    def note(path: str) -> None:
        # torch's folder only holds generated modules, which are the same in every process.
        if not any(f.f_globals.get("__name__") == _TORCH_CODE_FOLDER for f in frames(sys._getframe())):
            paths.append(path)

    audit.listen(events := dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), note))
    try:
        yield paths
    finally:
        audit.ignore(events)


def reason_unsafe(files_before: dict[str, str], temporary: list[str]) -> str | None:
    """Why the template, after its imports so far, cannot be forked. None if it can."""
    opened = [target for fd, target in open_files().items() if files_before.get(fd) != target]
    torch = sys.modules.get("torch")
    if any(target.startswith(("/dev/nvidia", "/dev/kfd")) for target in opened) or (
        torch and torch.cuda.is_initialized()
    ):
        return "touches CUDA, which a forked process cannot use"
    if _has_threads():
        return "starts threads, which do not survive a fork"
    if any(not target.startswith("/dev/") and ".so" not in target for target in opened):
        return "leaves a file or socket open, which all workers would share"
    if any(map(os.path.lexists, temporary)):
        return "makes a temporary file or folder, which all workers would share"
    return None


def _has_threads() -> bool:
    """Whether threads remain after a trial fork. OpenBLAS stops its own for one, and restarts them later."""
    import threading
    import time
    import warnings

    if threading.active_count() == 1 and len(os.listdir("/proc/self/task")) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if (pid := os.fork()) == 0:
                os._exit(0)
        os.waitpid(pid, 0)
        for _ in range(20):  # a thread that has been joined is still listed for a moment
            if len(os.listdir("/proc/self/task")) > 1:
                time.sleep(0.005)
    return len(os.listdir("/proc/self/task")) > 1
