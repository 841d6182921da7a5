"""Delivers a report: on an exception, as a warning, on standard error, and to the report file."""

from __future__ import annotations

import json
import os
import sys
import warnings
from contextlib import suppress
from dataclasses import asdict, replace

from spawnsafe.report.errors import TransferError, TransferWarning
from spawnsafe.report.model import Finding, Report
from spawnsafe.report.text import escape, headline
from spawnsafe.system import appending, forks, said, settings

_OPENING = "spawnsafe: "


def attach(error: BaseException, report: Report) -> None:
    """Makes the report part of the error, which keeps its type and the start of its message."""
    record(report)
    own = vars(error)
    if "__notes__" in own:
        own["__notes__"] = [note for note in own["__notes__"] if not note.startswith("when serializing ")]
        if not own["__notes__"]:
            del own["__notes__"]
    if needs_cause(error):
        cause = TransferError(str(report))
        cause.__cause__, error.__cause__ = error.__cause__, cause
    elif _shows_its_argument(error):
        error.args = (f"{error}\n\n{report}",)
        if isinstance(error, ImportError):
            error.msg = error.args[0]
    else:
        own["__notes__"] = [*own.get("__notes__", ()), f"\n{report}"]


def _shows_its_argument(error: BaseException) -> bool:
    plain = (BaseException.__str__, AttributeError.__str__, NameError.__str__, ImportError.__str__)
    return type(error).__str__ in plain and list(map(type, error.args)) == [str]


def needs_cause(error: BaseException) -> bool:
    """Whether the report must be the error's cause, as Python 3.10 prints no notes."""
    return not _shows_its_argument(error) and not hasattr(error, "add_note")


def has_report(error: BaseException) -> bool:
    texts = [*error.args, *vars(error).get("__notes__", ())]
    return isinstance(error.__cause__, TransferError) or any(
        type(text) is str and f"\n{_OPENING}" in f"\n{text}" for text in texts
    )


def failure(report: Report) -> TransferError:
    record(report)
    return TransferError(str(report))


def warn(report: Report) -> None:
    """Warns of those findings that no process of this program has warned of yet."""
    news = [found for found in report.findings if said.is_first(_key(found))]
    if news:
        report = replace(report, findings=news)
        record(report)
        warn_text(str(report))


def warn_text(text: str) -> None:
    try:
        with forks.output_lock:
            warnings.warn_explicit(text, TransferWarning, "<spawnsafe>", 0, module="spawnsafe")
    except TransferWarning:
        # A blanket -W error must not stop a program halfway through a send. Naming the class does.
        if any(entry[0] == "error" and entry[2] is TransferWarning for entry in warnings.filters):
            raise
        say(text)


def _key(found: Finding) -> str:
    where = found.path if found.kind in ("global", "setting", "patch") else found.location or found.path
    return "|".join([found.kind, found.outcome, found.type_name, where])


def say(text: str) -> None:
    with (
        forks.output_lock,
        suppress(AttributeError, OSError, ValueError),
    ):  # no standard error, or a closed one
        sys.stderr.write(text + "\n")
        sys.stderr.flush()


def say_once(text: str) -> None:
    if said.is_first(text):
        say(headline(text))


def record(report: Report) -> None:
    if settings.report_file is None:
        return
    context = {"title": report.title, "pid": os.getpid(), "rank": os.environ.get("RANK")}
    lines = "".join(json.dumps(asdict(found) | context) + "\n" for found in report.findings)
    try:
        with open(settings.report_file, "ab", buffering=0) as file:
            appending.take_turns(file).write(lines.encode())  # in one write, so that processes never mix
    except OSError as error:
        cannot_write(settings.report_file, error)


def cannot_write(path: str, error: OSError) -> None:
    if settings.root_pid in (0, os.getpid()):  # a worker's parent has tried it first
        say_once(f"cannot write the report to {escape(path)}: {error.strerror}")
