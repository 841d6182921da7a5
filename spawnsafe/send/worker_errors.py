"""Adds to an error of the program's code in a spawned worker what spawnsafe knows of its cause."""

from __future__ import annotations

import errno
import sys

from spawnsafe.report.internal import report_internal_error
from spawnsafe.system import settings


def add_note(error: BaseException) -> None:
    """As a note, which leaves the message as it is for a program that handles the error."""
    if not settings.is_spawned:
        return
    try:
        if text := _explain(error):
            if hasattr(error, "add_note"):
                error.add_note(text)
            else:  # Python 3.10
                print(text, file=sys.stderr)
    except Exception as fault:
        report_internal_error(fault)


def _explain(error: BaseException) -> str | None:
    from spawnsafe.state.outside import failures

    if isinstance(error, OSError) and error.errno == errno.EBADF:
        from spawnsafe.diagnose import surroundings

        return str(surroundings.of_worker(error) or "")
    if isinstance(error, TypeError) and "Placeholder" in str(error):
        from spawnsafe.kinds.placeholder import stop_for_rejected

        return stop_for_rejected()
    explained = failures.explain(error)
    return explained and "spawnsafe: {}\n  To fix it, {}".format(*explained)
