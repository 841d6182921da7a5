"""The text of a report."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from spawnsafe.report.outcomes import CARRIED, LEFT_BEHIND

MOST_ENTRIES = 12
_LONGEST_PATH = 240


def escape(text: str, limit: int = 400) -> str:
    """Users' text as one harmless line."""
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def headline(text: str) -> str:
    rank = os.environ.get("RANK", "")
    where = f"[rank {rank}] " if rank.isdigit() and "WORLD_SIZE" in os.environ else ""
    return f"spawnsafe: {where}{text}"


def render(title: str, findings: Sequence[Any], repaired: bool, epilogue: str) -> str:
    first = headline(title)
    if findings and not repaired:
        first += f": {len(findings)} thing{'s' if len(findings) > 1 else ''} to fix"
    entries = [_entry(number, found, repaired) for number, found in enumerate(findings[:MOST_ENTRIES], 1)]
    if rest := findings[MOST_ENTRIES:]:
        tally = Counter(escape(found.type_name, 40) for found in rest).most_common(4)
        kinds = ", ".join(f"{count} {name}" for name, count in tally)
        entries.append(f"  and {len(rest)} more ({kinds}); --report FILE and check() list them all")
    return "\n\n".join(filter(None, [first, *entries, epilogue]))


def _entry(number: int, found: Any, repaired: bool) -> str:
    path = found.path
    if len(path) > _LONGEST_PATH:
        path = f"{path[: _LONGEST_PATH // 2]} ... {path[-_LONGEST_PATH // 2 :]}"
    notes = [found.detail, found.count > 1 and f"and {found.count - 1} more like it"]
    what = " ".join([found.type_name, *(f"({note})" for note in notes if note)])
    lines = [f"{number:3}. {escape(path)}   {escape(what)}"]
    if found.location:
        lines.append(f"     from   {escape(found.location)}   {escape(found.source or '', 120)}".rstrip())
    reason, advice = found.reason, found.advice.split("\n")
    if repaired:
        reason += f"; it was {found.outcome}"
    elif found.outcome != CARRIED:
        reason += "; fix mode " + ("leaves it behind" if found.outcome == LEFT_BEHIND else "stops too")
    elif len(advice) == 1:
        advice[0] += ", or run with --fix"
    else:
        advice.append("# or run with --fix")
    lines.append(f"     why    {escape(reason)}")
    lines += [f"     {'' if row else 'fix':7}{escape(line)}" for row, line in enumerate(advice)]
    return "\n".join(lines)
