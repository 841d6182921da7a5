"""Failures on the receiving side, and errors that have to travel back to whoever is waiting."""

from __future__ import annotations

import io
import pickle
import traceback
from dataclasses import replace
from typing import Any

from spawnsafe.diagnose import ghosts, loading
from spawnsafe.hooks import routes
from spawnsafe.hooks.transfer import confess
from spawnsafe.kinds.code import name_of
from spawnsafe.kinds.kind import Call
from spawnsafe.program.namespaces import canonical
from spawnsafe.report import publish
from spawnsafe.report.errors import TransferError
from spawnsafe.report.model import Report


def hints(definitions: list[object]) -> Call:
    """Rides along with definitions that a worker may lack, so that its report can give their lines."""
    names = [(canonical(module), name) for module, name in map(name_of, definitions)]
    return Call(known_places, {name: loading.place_of(name) for name in names})


def known_places(places: dict) -> None:
    """Only its ghost is of use."""


class LoadFailure:
    def __init__(self, error: Exception, unpickler: pickle.Unpickler, stream: Any, describe: Any) -> None:
        self.error = error
        self.root: Any = None
        self.report: Report | None = None
        self.missing: loading.Name | None = None
        try:
            self.root, memo = ghosts.read(stream)
        except Exception:
            return  # not a whole pickle, so there is nothing to add to the error
        try:
            self._explain((describe or routes.of_message)(self.root), unpickler.memo.copy(), memo)
        except Exception as fault:
            confess(fault)

    def _explain(self, route: routes.Route, loaded: dict, memo: dict) -> None:
        if publish.has_report(self.error):
            return
        if explained := loading.explain_load(self.error, loaded, memo, route.roots):
            finding, self.missing = explained
            for ghost in memo.values():
                if type(ghost).__name__ == "known_places":
                    finding = replace(finding, **ghost.args_[0].get(self.missing, {}))
            self.report = Report(route.title("loaded"), [finding], epilogue=route.epilogue)

    @property
    def root_name(self) -> str:
        return f"{type(self.root).__module__}.{type(self.root).__name__}"

    def annotate(self) -> Exception:
        if self.report:
            publish.attach(self.error, self.report)
        return self.error

    def courier(self) -> LoadFailed:
        # A pool replaces the error's cause with the text of this exception.
        text = f"\n\n{self.report}" if self.report and publish.needs_cause(self.error) else ""
        courier = LoadFailed(f"the task could not be loaded{text}")
        courier.contents, courier.__cause__ = (portable(self.error), self.report, self.missing), self.error
        return courier


class LoadFailed(Exception):
    """Raised in a worker, it arrives as the original error. The parent adds the line of what was missing."""

    contents: tuple

    def __reduce__(self) -> tuple:
        return _deliver, self.contents


def _deliver(error: Exception, report: Report | None, missing: loading.Name | None) -> Exception:
    if report and missing:
        report = replace(report, findings=[replace(report.findings[0], **loading.place_of(missing))])
    if report:
        publish.attach(error, report)
    return error


def text_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, error.__traceback__)).rstrip()


def portable(error: BaseException) -> BaseException:
    """The error itself if it survives a trip whole, and otherwise its text."""
    try:
        if str(pickle.loads(pickle.dumps(error))) == str(error) and not isinstance(
            error.__cause__, TransferError
        ):
            return error
    except Exception:
        pass
    return TransferError(text_of(error))


def throw(error: BaseException) -> None:
    raise error


class Replay:
    """What has been read from a pipe, followed by the rest of the pipe."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def read(self, size: int) -> bytes:
        data = self._start.read(size)
        return data + self._rest.read(size - len(data)) if len(data) < size else data

    def readline(self) -> bytes:
        return self._start.readline() or self._rest.readline()
