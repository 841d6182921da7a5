"""Failures on the receiving side, and errors that have to travel back to whoever is waiting."""

from __future__ import annotations

import pickle
import traceback
from dataclasses import replace
from typing import Any

from spawnsafe.diagnose import loading, stub_unpickler
from spawnsafe.kinds.code import name_of
from spawnsafe.kinds.kind import Call
from spawnsafe.program.namespaces import canonical, find
from spawnsafe.report import publish
from spawnsafe.report.errors import TransferError
from spawnsafe.report.internal import report_internal_error
from spawnsafe.report.model import Report
from spawnsafe.report.outcomes import CARRIED
from spawnsafe.send import roots
from spawnsafe.state.outside import failures


def locations(definitions: list[object]) -> Call:
    """Rides along with definitions that a worker may lack, so that its report can give their lines."""
    names = [(canonical(module), name) for module, name in map(name_of, definitions)]
    return Call(known_places, {name: loading.place_of(name) for name in names})


def known_places(places: dict) -> None:
    """Does nothing. Its argument is read from the stub of this call, if the load fails."""


class LoadFailure:
    """A pickle that would not load, and the report on it."""

    def __init__(
        self, error: Exception, unpickler: pickle.Unpickler, stream: Any, describe: roots.Describe | None
    ) -> None:
        self.error = error
        self.root: Any = None
        self.report: Report | None = None
        self.missing: loading.Name | None = None
        try:
            self.root, memo = stub_unpickler.read(stream)
        except Exception:
            return  # not a whole pickle, so there is nothing to add to the error
        try:
            self._explain((describe or roots.of_message)(self.root), unpickler.memo.copy(), memo)
        except Exception as fault:
            report_internal_error(fault)

    def _explain(self, payload: roots.PayloadRoots, loaded: dict, memo: dict) -> None:
        if publish.has_report(self.error):
            return
        if explained := loading.explain_load(self.error, loaded, memo, payload.named):
            finding, self.missing = explained
            for stub in memo.values():
                if isinstance(stub, stub_unpickler.Stub) and stub_unpickler.is_call_of(stub, known_places):
                    finding = replace(finding, **stub.args_[0].get(self.missing, {}))
            if library := failures.explain(self.error):
                finding = replace(
                    finding,
                    reason=library[0],
                    advice=library[1],
                    outcome=CARRIED if failures.differing else finding.outcome,
                )
            self.report = Report(payload.title("loaded"), [finding], epilogue=payload.epilogue)

    @property
    def root_class(self) -> Any:
        """The class of the message, if this process has it."""
        return find(type(self.root).__module__, type(self.root).__name__)

    def annotate(self) -> Exception:
        if self.report:
            publish.attach(self.error, self.report)
        return self.error

    def as_remote_error(self) -> LoadFailed:
        # A pool replaces the error's cause with the text of this exception.
        text = f"\n\n{self.report}" if self.report and publish.needs_cause(self.error) else ""
        as_remote_error = LoadFailed(f"the task could not be loaded{text}")
        as_remote_error.contents, as_remote_error.__cause__ = (
            (picklable_error(self.error), self.report, self.missing),
            self.error,
        )
        return as_remote_error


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
    vars(error)[roots.LOST] = True
    return error


def text_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, error.__traceback__)).rstrip()


def picklable_error(error: BaseException) -> BaseException:
    """The error itself if it survives pickling whole, and otherwise its text."""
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
