"""Would an object reach a spawned worker? Nothing is started, and nothing is loaded."""

from __future__ import annotations

import sys

from spawnsafe.diagnose.probe import diagnose
from spawnsafe.diagnose.search import Roots
from spawnsafe.kinds.kind import SendContext, Sender
from spawnsafe.report import publish
from spawnsafe.report.model import Report
from spawnsafe.send.roots import loader_roots
from spawnsafe.system import handover


class _Arguments(Sender):
    def __init__(self, roots: Roots) -> None:
        self._direct = {id(obj) for _, obj in roots}

    def is_direct(self, obj: object) -> bool:
        return id(obj) in self._direct


def check(obj: object) -> Report:
    subject, roots = "obj", [("obj", obj)]
    if issubclass(type(obj), getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())):
        subject, roots = "the DataLoader", loader_roots(obj.dataset, obj.collate_fn, obj.worker_init_fn)  # type: ignore[attr-defined]
    context = SendContext(_Arguments(roots), handover.reducers(), None, starting=True, reimports=True)
    findings = diagnose([value for _, value in roots], roots, context)
    report = Report(f"{subject} would {'not ' if findings else ''}reach a worker under 'spawn'", findings)
    publish.record(report)
    return report
