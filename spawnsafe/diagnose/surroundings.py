"""Reports on failures around a worker's start that have nothing to do with pickling."""

from __future__ import annotations

import errno
import os
import sys

from spawnsafe.program import places
from spawnsafe.program.ownership import is_users_file
from spawnsafe.report.model import Finding, Report
from spawnsafe.report.outcomes import CARRIED, REFUSED

_MANY_TENSORS = 100


def of_start(error: BaseException) -> Report | None:
    """For an error that `start()` has raised."""
    if isinstance(error, ValueError) and "fds_to_keep" in str(error) and _has_no_descriptor(sys.stderr):
        path, kind, outcome = "sys.stderr", "standard stream", CARRIED
        reason = "multiprocessing passes on its descriptor, and a terminal UI's stand-in for it has none"
        advice = "start the first worker inside `with contextlib.redirect_stderr(sys.__stderr__):`"
    elif isinstance(error, OSError) and "AF_UNIX path too long" in str(error):
        path, kind, outcome = "TMPDIR", "temporary folder", REFUSED
        reason = "the fork server listens on a socket in it, and a socket's path has about 100 bytes at most"
        advice = "set TMPDIR to a shorter path, or use the spawn method"
    elif _is_out_of_descriptors(error) and (count := _shared_storages()) >= _MANY_TENSORS:
        path, kind, outcome = f"{count:,} tensors", "private tensor", CARRIED
        reason = "torch moves each tensor that is sent to shared memory, and keeps a descriptor open for it"
        advice = "keep the data in a few large tensors, or in NumPy arrays"
    else:
        return None
    return Report(
        "a worker cannot start",
        [Finding(path, kind, "torch.Tensor" if "tensor" in kind else "setting", reason, advice, outcome)],
    )


def _is_out_of_descriptors(error: BaseException) -> bool:
    """torch and the fork server say so in errors that have no number."""
    return any(words in str(error) for words in (os.strerror(errno.EMFILE), "too many fds"))


def _shared_storages() -> int:
    return len(getattr(sys.modules.get("torch.multiprocessing.reductions"), "shared_cache", ()))


def _has_no_descriptor(stream: object) -> bool:
    try:
        return stream.fileno() < 0  # type: ignore[attr-defined]
    except Exception:
        return False


def of_worker(error: BaseException) -> Report | None:
    """For an error that the program's own code has met in a spawned worker."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if not (entry and isinstance(error, OSError) and error.errno == errno.EBADF):
        return None
    place = places.Place(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
    finding = Finding(
        "a descriptor",
        "descriptor number",
        "int",
        "a spawned worker does not inherit descriptors, so the parent's number means nothing here",
        "open it in the worker, or send it as multiprocessing.connection.Connection(os.dup(fd))",
        REFUSED,
        **places.fields(place if is_users_file(place.filename) else None),
    )
    return Report("a worker used a descriptor that it does not have", [finding])
