"""Whether a fork of the template would be the same as a freshly spawned process. Linux only."""

from __future__ import annotations

import os
import sys

_INHERITED = ("Umask", "Uid", "Gid", "Groups", "Cpus_allowed:", "SigIgn", "SigBlk")
# Compiled code and the interpreter read these where no Python hook can see it.
_READ_NATIVELY = tuple(
    "PYTHON LD_ LC_ LANG TZ MALLOC_ GLIBC_ OMP_ GOMP_ KMP_ MKL_ OPENBLAS_ GOTO_ BLIS_ NUMEXPR_ NPY_"
    " CUDA NVIDIA_ CUBLAS_ CUDNN_ NCCL_ HIP_ ROCR_ PYTORCH_ ATEN_ DNNL_ ONEDNN_ TF_ XLA_ JAX_"
    " HDF5_ ARROW_ OPENCV_ RAYON_".split()
)


def process_settings() -> tuple:
    """What a spawned process would inherit from this one, other than the environment."""
    with open("/proc/thread-self/status") as status, open("/proc/self/limits") as limits:
        fields = [line for line in status if line.startswith(_INHERITED)]
        return fields, limits.read(), os.getpriority(os.PRIO_PROCESS, 0), os.getpgrp()


def changed_variable(then: dict[str, str], read_at_import: set[str], packages: set[str]) -> str | None:
    prefixes = (*_READ_NATIVELY, *(f"{package.upper()}_" for package in packages))
    changed = (name for name, _ in then.items() ^ dict(os.environ).items())
    return next((name for name in changed if name in read_at_import or name.startswith(prefixes)), None)


def open_files() -> dict[str, str]:
    paths = {fd: f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")}
    return {fd: os.readlink(path) for fd, path in paths.items() if os.path.lexists(path)}


def reason_unsafe(files_before: dict[str, str]) -> str | None:
    """Why the template, after its imports, cannot be forked. None if it can."""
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
    from spawnsafe.program.ownership import MAIN_NAMES, is_users_module

    if own := [
        name
        for name in list(sys.modules)
        if name not in (*MAIN_NAMES, "sitecustomize", "usercustomize") and is_users_module(name)
    ]:
        return f"imports '{own[0]}', which each worker must import for itself"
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
