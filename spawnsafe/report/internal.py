"""Owns up to a fault of spawnsafe's, which must never take the place of the user's own error."""

from __future__ import annotations

from contextlib import suppress


def report_internal_error(fault: BaseException) -> None:
    with suppress(Exception):
        from spawnsafe.report.publish import say_once

        say_once(f"could not work out a report ({type(fault).__name__}: {fault}); this is a bug in spawnsafe")
