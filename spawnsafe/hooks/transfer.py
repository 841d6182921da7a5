"""Pickles one payload: repairs what the mode allows, and explains what fails."""

from __future__ import annotations

import pickle
import sys
from contextlib import suppress

from spawnsafe.hooks import routes
from spawnsafe.hooks.messages import plain_dump
from spawnsafe.kinds.kind import DIFFERS, DOOMED, DOUBTFUL, FAILS, Call, Sender, Trip
from spawnsafe.repair.onepass import Repair
from spawnsafe.report.outcomes import CARRIED
from spawnsafe.system import settings
from spawnsafe.system.internals import spawning_popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BytesIO
    from typing import Any

    from spawnsafe.hooks.messages import Describe
    from spawnsafe.kinds.judge import Verdict
    from spawnsafe.report.model import Finding

_announced: set[object] = set()


class Transfer(Sender):
    def __init__(
        self, pickler: Any, payload: object, protocol: int | None, describe: Describe | None
    ) -> None:
        self.pickler, self.payload, self.protocol = pickler, payload, protocol
        self.starting = spawning_popen() is not None
        self.describe = describe or routes.of_message
        self.repair: Repair | None = None
        self.seen: list[Any] = []  # the objects that needed a closer look
        # Not cached properties: before Python 3.12 those take a lock that a fork can leave held.
        self._route: routes.Route | None = None
        self._strong_references: Any = None

    @property
    def route(self) -> routes.Route:
        self._route = self._route or self.describe(self.payload)
        return self._route

    def new_trip(self) -> Trip:
        return Trip(
            self,
            self.pickler.dispatch_table,
            self.protocol,
            starting=self.starting,
            afresh=settings.has_spawned,
        )

    def is_direct(self, obj: object) -> bool:
        return id(obj) in self.route.direct

    def is_handled(self) -> bool:
        """A message fails under fork too, so a handler for that failure is part of how the program works."""
        from spawnsafe.program.syntax import catches_pickling_errors

        return not self.starting and self.route.site is not None and catches_pickling_errors(*self.route.site)

    def has_passed_on(self, module: str, name: str) -> bool:
        if self.starting or not settings.fix:
            return settings.fix
        from spawnsafe.state.snapshot import is_inherited

        return is_inherited(module, name)

    def holds(self, obj: object) -> bool:
        if self._strong_references is None:
            self._strong_references = self._search_strong_references()
        return self._strong_references.reaches(obj)

    def _search_strong_references(self) -> Any:
        from spawnsafe.diagnose.graph import Graph
        from spawnsafe.diagnose.search import Search

        sent, repaired = (self.repair.reductions, self.repair.verdicts) if self.repair else ({}, {})
        return Search(Graph({key: sent[key] for key in sent.keys() - repaired}, {}), self.route.roots)

    def dump(self) -> Repair:
        repair = self.repair = Repair(
            self.new_trip(), fix=settings.fix, watch=self.starting and settings.installed
        )
        try:
            self.dump_with(repair, self.payload)
            if repair.refused or (repair.noted and any(verdict.stock == DOOMED for verdict in repair.noted)):
                from spawnsafe.report.errors import TransferError

                raise TransferError("the other process would not be able to use what it is sent")
        except Exception as error:
            self.failed(error)
            raise
        return repair

    def dump_with(self, repair: Repair, obj: object) -> None:
        pickler = self.pickler
        if theirs := getattr(pickler, "reducer_override", None):  # the program has taught the class something
            pickler.reducer_override = lambda obj: (
                r if (r := theirs(obj)) is not NotImplemented else repair.reducer_override(obj)
            )
        else:
            pickler.reducer_override = repair.reducer_override
        try:
            plain_dump(pickler, obj)
        finally:
            del pickler.reducer_override
        if self.starting:
            self.seen += [obj for obj, _ in repair.reductions.values()]

    def send_message(self, buffer: BytesIO | None) -> None:
        try:
            repair = self.dump()
            calls = self.afterwards(repair) if repair.verdicts else []
            if buffer is not None:
                self.append(buffer, calls)
            if (snapshot := sys.modules.get("spawnsafe.state.snapshot")) and snapshot.is_withholding():
                snapshot.serve(repair.code_sent())
        finally:
            self.close()

    def close(self) -> None:
        """The trip refers back to us, and the payload must not have to wait for the cycle collector."""
        self.repair = None

    def append(self, buffer: BytesIO, calls: list[Any], repair: Repair | None = None) -> None:
        """Adds calls that the receiver makes before its load returns. They share the payload's memo."""
        if not calls:
            return
        buffer.seek(-1, 1)
        buffer.write(pickle.NONE)  # in place of STOP, as the last frame's length must hold
        self.dump_with(repair or Repair(self.new_trip(), fix=False, watch=False), calls)
        buffer.seek(-1, 1)
        buffer.write(pickle.POP + pickle.POP + pickle.STOP)

    def afterwards(self, repair: Repair, roots: routes.Roots | None = None) -> list[Any]:
        """Announces what was done, and returns what the receiver still has to do.

        `roots` are inherited names, which only the receiver announces, if they turn out to differ.
        """
        calls: list[Any] = []
        if repair.noted:
            calls += self._note(repair)
        culprits = repair.culprits()
        left = [verdict for verdict in culprits if verdict.outcome != CARRIED]
        news = [verdict for verdict in culprits if not verdict.private and not roots]
        signature = (
            frozenset((verdict.kind, type(verdict.obj)) for verdict in news),
            frozenset(map(_identity, repair.code)),
        )
        if left or (news and signature not in _announced):
            _announced.add(signature)
            found = self._findings(repair, culprits, roots)
            self._warn(
                f"repaired {self.route.contents}",
                [found.get(id(verdict.obj)) for verdict in news],
                repaired=True,
            )
            calls += self._labels(left, found)
        if roots or any(verdict.stock == FAILS for verdict in culprits):
            from spawnsafe.repair.finalizers import has_finalizer, mute

            sent = (obj for key, (obj, _) in repair.reductions.items() if key not in repair.verdicts)
            if owners := [obj for obj in sent if has_finalizer(type(obj))]:
                calls.append(Call(mute, owners))
        return calls

    def _note(self, repair: Repair) -> list[Any]:
        if differing := [verdict for verdict in repair.noted if verdict.stock == DIFFERS]:
            found = self._findings(repair, differing, None)
            self._warn(
                f"{self.route.subject} will not get what it would under fork",
                list(found.values()),
                repaired=False,
            )
        doubtful = [
            verdict.obj
            for verdict in repair.noted
            if verdict.stock == DOUBTFUL and "code" in verdict.kind.traits
        ]
        if not doubtful:
            return []
        from spawnsafe.hooks.arrival import hints

        return [hints(doubtful)]

    def _findings(
        self, repair: Repair, culprits: list[Verdict], roots: routes.Roots | None
    ) -> dict[int, Finding]:
        try:
            from spawnsafe.diagnose.findings import describe
            from spawnsafe.diagnose.graph import Graph

            return describe(
                Graph(repair.reductions, repair.verdicts, guess=True), roots or self.route.roots, culprits
            )
        except Exception as fault:
            confess(fault)
            return {}

    def _warn(self, title: str, findings: list[Finding | None], *, repaired: bool) -> None:
        from spawnsafe.report import publish
        from spawnsafe.report.model import Report

        publish.warn(Report(title, list(dict.fromkeys(filter(None, findings))), repaired))

    def _labels(self, left: list[Verdict], found: dict[int, Finding]) -> list[Any]:
        from spawnsafe.repair.placeholder import label
        from spawnsafe.report.model import Report

        title = "this process used something that could not be sent to it"
        texts = {finding: str(Report(title, [finding], True)) for finding in set(found.values())}
        pairs = [(verdict.obj, texts[found[id(verdict.obj)]]) for verdict in left if id(verdict.obj) in found]
        return [Call(label, pairs)] if pairs else []

    def failed(self, error: BaseException) -> None:
        """Adds the report to the error. Nothing that goes wrong here may hide that error."""
        repair, self.repair = self.repair, None
        if not (settings.installed or (repair and repair.met_private)):
            return
        try:
            _take_back_descriptors(self.pickler)
            from spawnsafe.diagnose.probe import diagnose
            from spawnsafe.report import publish
            from spawnsafe.report.model import Report

            if publish.has_report(error):
                return
            repairing = settings.fix and repair is not None and (repair.refused or not repair.halted)
            if findings := diagnose(self.payload, self.route.roots, self.new_trip(), error, fix=repairing):
                publish.attach(error, Report(self.route.title(), findings, epilogue=self.route.epilogue))
        except Exception as fault:
            confess(fault)


def _identity(code: Any) -> object:
    """The same for each closure made from one `def`."""
    inner = getattr(code, "__code__", None) if type(code).__name__ == "function" else None
    return (inner.co_filename, inner.co_firstlineno) if inner else code.__name__


def confess(fault: BaseException) -> None:
    __import__("traceback").print_exc()  # DEBUG
    with suppress(Exception):
        from spawnsafe.report.publish import say_once

        say_once(f"could not work out a report ({type(fault).__name__}: {fault}); this is a bug in spawnsafe")


def _take_back_descriptors(pickler: Any) -> None:
    """Those that a failed message had already offered. Otherwise their peers would never see the end."""
    sharer = sys.modules.get("multiprocessing.resource_sharer")
    if sharer is None or not sharer._resource_sharer._cache:
        return
    for _, obj in pickler.memo.copy().values():
        if type(obj).__module__ == sharer.__name__ and (
            entry := sharer._resource_sharer._cache.pop(obj._id[1], None)
        ):
            entry[1]()
