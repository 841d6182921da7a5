"""Findings and reports. They hold strings and numbers, never the culprit."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from spawnsafe.report.errors import TransferError
from spawnsafe.report.text import render


@dataclass(frozen=True)
class Finding:
    """One culprit, or several that differ only in an index or key."""

    path: str
    kind: str
    type_name: str
    reason: str
    advice: str
    outcome: str
    location: str | None = None
    source: str | None = None
    count: int = 1
    detail: str | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """What stands between an object and another process."""

    title: str
    findings: list[Finding]
    repaired: bool = False
    epilogue: str = ""

    @property
    def ok(self) -> bool:
        return not self.findings

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, "title": self.title, "findings": [asdict(found) for found in self.findings]}

    def raise_if_failed(self) -> None:
        if not self.ok:
            raise TransferError(str(self))

    def __str__(self) -> str:
        return render(self.title, self.findings, self.repaired, self.epilogue)

    __repr__ = __str__  # what a prompt or a notebook shows
