"""Warns, in a worker, of one silent difference from fork."""

from __future__ import annotations

import sys

from spawnsafe.program.ownership import frames, is_users_file
from spawnsafe.program.places import Place, fields
from spawnsafe.report import publish
from spawnsafe.report.model import Finding, Report
from spawnsafe.report.outcomes import CARRIED

_TITLE = "a worker starts afresh, and does not inherit all that a forked one would"


def _running_line() -> Place | None:
    places = (Place(frame.f_code.co_filename, frame.f_lineno) for frame in frames(sys._getframe()))
    return next(
        (each for each in places if is_users_file(each.filename) and each.filename != "<string>"), None
    )


def warn_of(path: str, kind: str, type_name: str, reason: str, advice: str, repaired: bool) -> None:
    finding = Finding(path, kind, type_name, reason, advice, CARRIED, **fields(_running_line()))
    publish.warn(Report(_TITLE, [finding], repaired))
