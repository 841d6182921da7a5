"""A note on a thread that has died of something other than a transfer."""

from __future__ import annotations

import linecache
import re
import traceback
from contextlib import suppress
from typing import Any

from spawnsafe.kinds.by_value import is_code
from spawnsafe.program.ownership import class_name, is_standard_file
from spawnsafe.program.places import Place
from spawnsafe.report import publish
from spawnsafe.report.text import escape, headline

_NAME = re.compile(r"""(?:"[^"]*"|'[^']*'|#.*)|(?<![.\w])([^\W\d]\w*)""")


def add_note(crash: Any) -> None:
    with suppress(Exception):  # the traceback is out already, and is what matters
        if crash.exc_type is not SystemExit and not _involves_transfer(crash.exc_value):
            publish.say(_note(crash))


def _involves_transfer(error: BaseException) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return publish.has_report(error) or any(
        name.startswith(("multiprocessing.connection", "spawnsafe")) for name in modules
    )


def _note(crash: Any) -> str:
    name = escape(crash.thread.name) if crash.thread else "?"
    lines = [
        headline(
            f"thread '{name}' died of {crash.exc_type.__name__}; no transfer between processes was involved"
        )
    ]
    stack = [
        entry
        for entry in traceback.walk_tb(crash.exc_traceback)
        if not is_standard_file(entry[0].f_code.co_filename)
    ]
    if stack:
        frame, line = stack[-1]
        place, known = Place(frame.f_code.co_filename, line), {**frame.f_globals, **frame.f_locals}
        names = dict.fromkeys(_NAME.findall(linecache.getline(place.filename, line)))
        types = [
            f"{each}: {class_name(type(known[each]))}"
            for each in names
            if each in known and not is_code(known[each])
        ]
        lines.append(f"  at {escape(place.location)}   {escape(', '.join(types))}".rstrip())
    return "\n".join(lines)
