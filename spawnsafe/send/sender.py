"""Pickles one payload: repairs what the mode allows, and explains what fails."""

from __future__ import annotations

import gc
import pickle
import sys
from io import BytesIO
from itertools import chain, compress
from operator import ne, or_

from spawnsafe.kinds.kind import DIFFERS, FAILS, LOAD_FAILS, LOAD_MAY_FAIL, Call, SendContext, Sender
from spawnsafe.program.ownership import class_module, is_compiled, is_installed_module, own_attributes
from spawnsafe.repair.onepass import Repair
from spawnsafe.report.internal import report_internal_error
from spawnsafe.report.outcomes import CARRIED
from spawnsafe.send.roots import PayloadRoots, of_message
from spawnsafe.state.parent import snapshots
from spawnsafe.system import cpython, settings
from spawnsafe.system.handover import spare_descriptor, spawning_popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.classify import Decision
    from spawnsafe.report.model import Finding
    from spawnsafe.send.roots import Describe, Roots

_announced: set[object] = set()


class PayloadSender(Sender):
    """Sends one payload with one pickler."""

    def __init__(
        self, pickler: Any, payload: object, protocol: int | None, describe: Describe | None
    ) -> None:
        self.pickler, self.payload, self.protocol = pickler, payload, protocol
        self.starting = spawning_popen() is not None
        self.describe = describe or of_message
        self.repair: Repair | None = None
        self.seen: list[Any] = []  # the objects that needed a closer look
        # Not cached properties: before Python 3.12 those take a lock that a fork can leave held.
        self._roots: PayloadRoots | None = None
        self._strong_references: Any = None
        self._holders: dict[int, object] = {}

    @property
    def roots(self) -> PayloadRoots:
        self._roots = self._roots or self.describe(self.payload)
        return self._roots

    def new_context(self) -> SendContext:
        return SendContext(
            self,
            self.pickler.dispatch_table,
            self.protocol,
            starting=self.starting,
            reimports=settings.has_spawned,
        )

    def is_direct(self, obj: object) -> bool:
        return id(obj) in self.roots.direct

    def is_handled(self, error: Exception) -> bool:
        if self.starting or not self.roots.site:
            return self.roots.is_handled
        from spawnsafe.send.handlers import handler_for

        if place := handler_for(type(error), self.roots.site):
            self.roots.epilogue = (
                f"  Fix mode leaves this failure to the handler at {place.location}, as under fork."
            )
        return place is not None

    def has_passed_on(self, module: str, name: str) -> bool:
        if self.starting or not settings.fix:
            return settings.fix
        return snapshots.is_inherited(module, name)

    def store(self, buffers: list[memoryview], segments: list[Any]) -> list[Any]:
        from spawnsafe.send.leases import store_for

        return store_for(self.payload, buffers, segments)

    def holds(self, obj: object) -> bool:
        if self._strong_references is None:
            self._strong_references = self._search_strong_references()
        return self._strong_references.reaches(obj)

    def _search_strong_references(self) -> Any:
        from spawnsafe.diagnose.graph import Graph
        from spawnsafe.diagnose.search import Search

        sent, repaired = (self.repair.reductions, self.repair.decisions) if self.repair else ({}, {})
        return Search(Graph({key: sent[key] for key in sent.keys() - repaired}, {}), self.roots.named)

    def dump(self) -> Repair:
        repair = self.repair = self.repair or Repair(
            self.new_context(), fix=settings.fix, watch=self.starting and settings.installed
        )
        try:
            if self.starting and settings.fix:  # before the pickler adds its own references
                from spawnsafe.repair.finalizers import sole_holders

                self._holders = sole_holders(self.payload)
            if self.starting:
                with spare_descriptor():
                    self.dump_with(repair, self.payload)
            else:
                self.dump_with(repair, self.payload)
            if repair.refused or (
                repair.noted and any(decision.plain_python == LOAD_FAILS for decision in repair.noted)
            ):
                from spawnsafe.report.errors import TransferError

                raise TransferError("the other process would not be able to use what it is sent")
        except Exception as error:
            self.add_report(error)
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
            pickle.Pickler.dump(pickler, obj)
        finally:
            del pickler.reducer_override
        while repair.context.when_pickled:
            repair.context.when_pickled.pop()(self)
        if self.starting:
            self.seen += [obj for obj, _ in repair.reductions.values()]

    def send_message(self, buffer: BytesIO | None) -> None:
        try:
            repair = self.dump()
            if repair.decisions:
                self.finish(buffer, repair)
            if snapshots.withholding:
                snapshots.serve(repair.code_sent())
        finally:
            self.close()

    def close(self) -> None:
        """Breaks the cycle with the context, so that the payload need not wait for the collector."""
        self.repair = None

    def append(self, buffer: BytesIO, calls: list[Any], repair: Repair | None = None) -> None:
        """Adds calls that the receiver makes before its load returns. They share the payload's memo."""
        if not calls:
            return
        buffer.seek(-1, 1)
        buffer.write(pickle.NONE)  # in place of STOP, as the last frame's length must hold
        self.dump_with(repair or Repair(self.new_context(), fix=False, watch=False), calls)
        buffer.seek(-1, 1)
        buffer.write(pickle.POP + pickle.POP + pickle.STOP)

    def finish(self, buffer: BytesIO | None, repair: Repair, inherited: Roots | None = None) -> None:
        """Announces what was done, and appends what the receiver still has to do.

        `inherited` names globals, which only the receiver announces, if they turn out to differ.
        """
        culprits = repair.culprits()
        self._warn_of_differences(repair)
        found = self._announce(repair, culprits, inherited)
        calls = self._locations(repair) + self._labels(
            repair, [each for each in culprits if each.outcome != CARRIED], found
        )
        if (
            inherited
            or (self.starting and settings.fix)
            or any(decision.plain_python == FAILS for decision in culprits)
        ):
            calls += self._finalizer_calls(repair)
        if buffer is not None:
            self.append(buffer, calls)

    def _finalizer_calls(self, repair: Repair) -> list[Call]:
        from spawnsafe.repair.finalizers import has_finalizer, keep_holders, skip_del

        sent = (obj for key, (obj, _) in repair.reductions.items() if key not in repair.decisions)
        if not (owners := [obj for obj in sent if has_finalizer(type(obj))]):
            return []
        if not (pairs := [(obj, self._holders[id(obj)]) for obj in owners if id(obj) in self._holders]):
            return [Call(skip_del, owners)]
        arriving = set(map(id, pickled(self.pickler, [holder for _, holder in pairs])))
        return [
            Call(skip_del, owners),
            Call(keep_holders, [pair for pair in pairs if id(pair[1]) in arriving]),
        ]

    def _announce(
        self, repair: Repair, culprits: list[Decision], inherited: Roots | None
    ) -> dict[int, Finding]:
        """Warns of the repairs that are news, and returns the findings if any were needed."""
        news = [decision for decision in culprits if not decision.private and not inherited]
        signature = (
            frozenset((decision.kind, type(decision.obj)) for decision in news),
            frozenset(map(_identity, repair.code)),
        )
        if all(each.outcome == CARRIED for each in culprits) and (not news or signature in _announced):
            return {}
        _announced.add(signature)
        found = self._findings(repair, culprits, inherited)
        self._warn(
            f"repaired {self.roots.contents}", [found.get(id(each.obj)) for each in news], repaired=True
        )
        return found

    def _warn_of_differences(self, repair: Repair) -> None:
        if differing := [decision for decision in repair.noted if decision.plain_python == DIFFERS]:
            found: list = list(self._findings(repair, differing, None).values())
            self._warn(f"{self.roots.subject} will not get what it would under fork", found, repaired=False)

    def _locations(self, repair: Repair) -> list[Call]:
        noted = (each for each in repair.noted if each.plain_python == LOAD_MAY_FAIL)
        if not (doubtful := [each.obj for each in noted if "code" in each.kind.traits]):
            return []
        from spawnsafe.send.load_errors import locations

        return [locations(doubtful)]

    def _findings(self, repair: Repair, culprits: list[Decision], roots: Roots | None) -> dict[int, Finding]:
        try:
            from spawnsafe.diagnose.findings import describe
            from spawnsafe.diagnose.graph import Graph

            return describe(
                Graph(repair.reductions, repair.decisions, guess=True), roots or self.roots.named, culprits
            )
        except Exception as fault:
            report_internal_error(fault)
            return {}

    def _warn(self, title: str, findings: list[Finding | None], *, repaired: bool) -> None:
        from spawnsafe.report import publish
        from spawnsafe.report.model import Report

        publish.warn(Report(title, list(dict.fromkeys(filter(None, findings))), repaired))

    def _labels(self, repair: Repair, left: list[Decision], found: dict[int, Finding]) -> list[Any]:
        if not left:
            return []
        from spawnsafe.kinds.placeholder import label, leave_whole
        from spawnsafe.report.model import Report

        title = "this process used something that could not be sent to it"
        texts = {finding: str(Report(title, [finding], True)) for finding in set(found.values())}
        pairs = [
            (decision.obj, texts[found[id(decision.obj)]]) for decision in left if id(decision.obj) in found
        ]
        holders = [(owner, text) for obj, text in pairs for owner in self._libraries_holding(obj, repair)]
        return [Call(label, pairs), Call(leave_whole, holders)] if pairs else []

    def _libraries_holding(self, obj: object, repair: Repair) -> list[object]:
        """The installed libraries' objects in the payload that have this compiled object as an attribute."""
        if not is_compiled(type(obj)) or class_module(type(obj)) in ("builtins", "_io", "_thread"):
            return []
        near = gc.get_referrers(obj)
        near += gc.get_referrers(*tables) if (tables := [each for each in near if type(each) is dict]) else []
        if not gc.is_tracked(obj):  # then the collector may not know the dict that holds it either
            near += (
                each
                for each in _instances_of_libraries()
                if any(v is obj for v in own_attributes(each).values())
            )
        owners = {id(each): each for each in near if is_installed_module(class_module(type(each)))}.values()
        return pickled(self.pickler, [each for each in owners if id(each) not in repair.decisions])

    def add_report(self, error: BaseException) -> None:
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
            if findings := diagnose(self.payload, self.roots.named, self.new_context(), error, fix=repairing):
                publish.attach(error, Report(self.roots.title(), findings, epilogue=self.roots.epilogue))
        except Exception as fault:
            report_internal_error(fault)


class RepeatSender(PayloadSender):
    """Sends one message after another with one pickler, for as long as none of them needs a closer look."""

    is_spent = False

    def send(self, payload: object, describe: Describe | None, buffer: BytesIO) -> None:
        self.payload, self.describe = payload, describe or of_message
        self.send_message(buffer)

    def close(self) -> None:
        if self.repair and self.repair.is_unused:
            self.payload, self.describe = None, of_message
            self.repair.code.clear()
        else:
            self.repair, self.is_spent = None, True


def _instances_of_libraries() -> list[object]:
    everything = gc.get_objects()
    classes = {id(cls): cls for cls in map(type, everything)}
    wanted = {
        key
        for key, cls in classes.items()
        if cls.__dictoffset__ and not is_compiled(cls) and is_installed_module(class_module(cls))
    }
    return [each for each in everything if id(type(each)) in wanted]


def pickled(pickler: Any, objects: list[Any]) -> list[Any]:
    """Those that are in the pickler's memo. Reading the memo itself costs as much as the pickling did."""
    twin = pickle.Pickler(BytesIO())
    twin.memo = pickler.memo
    # In one call, so that no other thread runs between the two counts.
    clear = map(pickle.Pickler.clear_memo, [twin])
    counts = list(chain(map(sys.getrefcount, objects), clear, map(sys.getrefcount, objects)))
    is_known = map(ne, counts, counts[len(objects) + 1 :])
    if has_sent := getattr(pickler, "has_sent_apart", None):  # fast mode's pickler
        is_known = map(or_, is_known, map(has_sent, objects))
    return list(compress(objects, is_known))


def _identity(code: Any) -> object:
    """A key that is the same for each closure made from one `def`."""
    inner = getattr(code, "__code__", None) if type(code).__name__ == "function" else None
    return (inner.co_filename, inner.co_firstlineno) if inner else code.__name__


def _take_back_descriptors(pickler: Any) -> None:
    """Closes those that a failed message had offered. Otherwise their peers would never see the end."""
    sharer = sys.modules.get("multiprocessing.resource_sharer")
    if sharer is None or not cpython.supports(cpython.DESCRIPTORS) or not sharer._resource_sharer._cache:
        return
    for _, obj in pickler.memo.copy().values():
        if type(obj).__module__ == sharer.__name__ and (
            entry := sharer._resource_sharer._cache.pop(obj._id[1], None)
        ):
            entry[1]()
