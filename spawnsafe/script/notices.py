"""Warns, in a worker, of one silent difference from fork."""

from __future__ import annotations

import sys

from spawnsafe.program.ownership import frames, is_users_file
from spawnsafe.program.places import Place
from spawnsafe.report import publish
from spawnsafe.report.model import Finding, Report
from spawnsafe.report.outcomes import CARRIED

TITLE = "a worker starts afresh, and does not inherit all that a forked one would"


def finding_here(path: str, kind: str, type_name: str, reason: str, advice: str) -> Finding:
    """At the line of the user's code that is now running."""
    frame = next((each for each in frames(sys._getframe()) if is_users_file(each.f_code.co_filename)), None)
    where = (
        Place(frame.f_code.co_filename, frame.f_lineno).fields()
        if frame and frame.f_code.co_filename != "<string>"
        else {}
    )
    return Finding(path, kind, type_name, reason, advice, CARRIED, **where)


def warn_of(path: str, kind: str, type_name: str, reason: str, advice: str, repaired: bool) -> None:
    publish.warn(Report(TITLE, [finding_here(path, kind, type_name, reason, advice)], repaired))
