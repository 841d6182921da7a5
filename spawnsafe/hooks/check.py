"""Would an object reach a spawned worker? Nothing is started, and nothing is loaded."""

from __future__ import annotations

import sys

from spawnsafe.diagnose.probe import diagnose
from spawnsafe.diagnose.search import Roots
from spawnsafe.hooks.routes import loader_roots
from spawnsafe.kinds.kind import Sender, Trip
from spawnsafe.report import publish
from spawnsafe.report.model import Report
from spawnsafe.system import internals


class _Arguments(Sender):
    def __init__(self, roots: Roots) -> None:
        self._direct = {id(obj) for _, obj in roots}

    def is_direct(self, obj: object) -> bool:
        return id(obj) in self._direct


def check(obj: object) -> Report:
    subject, roots = "obj", [("obj", obj)]
    if issubclass(type(obj), getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())):
        subject, roots = "the DataLoader", loader_roots(obj.dataset, obj.collate_fn, obj.worker_init_fn)  # type: ignore[attr-defined]
    trip = Trip(_Arguments(roots), internals.reducers(), None, starting=True, afresh=True)
    findings = diagnose([value for _, value in roots], roots, trip)
    report = Report(f"{subject} would {'not ' if findings else ''}reach a worker under 'spawn'", findings)
    publish.record(report)
    return report
