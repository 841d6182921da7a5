"""Adds up how long a run has waited for workers to start, and says so once that is long."""

from __future__ import annotations

import struct
import time
from contextlib import suppress

from spawnsafe.system import said, settings

_LONG_SECONDS = 10
_TOTALS = struct.Struct("3d")  # the end of the latest start, and the seconds spent on imports and on payloads


def add(imports: float, payload: float) -> None:
    """For a start that has just ended. Time in which another worker was starting too counts once."""
    if not settings.from_outside or settings.fast or (shared := said.share()) is None:
        return
    with suppress(OSError), shared.map() as table:
        latest, on_imports, on_payloads = _TOTALS.unpack_from(table, said.COSTS)
        now = time.time()
        new = min(1.0, max(0.0, now - latest) / (imports + payload or 1.0))
        on_imports, on_payloads = on_imports + new * imports, on_payloads + new * payload
        _TOTALS.pack_into(table, said.COSTS, now, on_imports, on_payloads)
        is_long = on_imports + on_payloads > _LONG_SECONDS
        if is_long and said.is_first("starting workers is slow"):
            from spawnsafe.report import publish

            publish.say(
                f"spawnsafe: starting workers has taken {on_imports + on_payloads:.0f} s so far:"
                f" {on_imports:.0f} s on imports, {on_payloads:.0f} s on what they are sent."
                " `run --fast` avoids most of that."
            )
