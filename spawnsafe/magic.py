"""`%spawnsafe`, for IPython and Jupyter."""

from __future__ import annotations

import sys

from spawnsafe import api


def spawnsafe(line: str) -> None:
    """%spawnsafe [fix] [fast] switches spawnsafe on, for the workers that start from now on.

    With neither word it only explains. `%spawnsafe off` switches it off.
    """
    words = set(line.replace(",", " ").split())
    if words == {"off"}:
        api.uninstall()
    elif words <= {"explain", "fix", "fast"}:
        api.install(fix="fix" in words, fast="fast" in words)
    else:
        print("spawnsafe: the magic is '%spawnsafe [fix] [fast]' or '%spawnsafe off'", file=sys.stderr)
