"""Sends a payload for a pool that has a serializer of its own, which keeps all that it can send."""

from __future__ import annotations

import pickle
from io import BytesIO
from multiprocessing.reduction import ForkingPickler

from spawnsafe.kinds.classes import EXCEPTION, FORWARDER
from spawnsafe.kinds.classify import find_kind
from spawnsafe.kinds.kind import FAILS, LOAD_MAY_FAIL, Call, SendContext, Sender
from spawnsafe.program.reach import code_in
from spawnsafe.report.outcomes import CARRIED
from spawnsafe.send.sender import PayloadSender
from spawnsafe.system import settings
from spawnsafe.system.handover import DryRunPopen, attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.kinds.classify import Decision
    from spawnsafe.kinds.kind import Reduction
    from spawnsafe.repair.onepass import Repair
    from spawnsafe.send.roots import Describe


def loadable(obj: object, table: Any) -> Any:
    """A reduce value for an object that their pickler would send, and that would then fail to load."""
    context = SendContext(Sender(), table, None, starting=False, reimports=True)
    kind = find_kind(obj, context, (LOAD_MAY_FAIL,))
    if kind is None or kind.carry is None or kind not in (EXCEPTION, FORWARDER):
        return NotImplemented
    from spawnsafe.diagnose.findings import type_name
    from spawnsafe.program import places
    from spawnsafe.report import publish
    from spawnsafe.report.model import Finding, Report

    where = places.fields(places.of_class(type(obj)))
    finding = Finding(
        "a part of it", kind.name, type_name(type(obj)), str(kind.why), kind.fix, CARRIED, **where
    )
    publish.warn(Report("repaired a message", [finding], repaired=True))
    return kind.carry(obj, context)


class NeighbourSender(PayloadSender):
    """`their_pickler` makes the pool's own pickler for a file."""

    def __init__(
        self,
        their_pickler: Callable[[Any], Any],
        buffer: BytesIO,
        payload: object,
        protocol: int | None,
        describe: Describe | None,
    ) -> None:
        pickler = their_pickler(buffer)
        if not isinstance(pickler, pickle.Pickler):  # repairs need the compiled one
            reducers, pickler = pickler.dispatch_table, ForkingPickler(buffer, protocol)
            pickler.dispatch_table = reducers
        super().__init__(pickler, payload, protocol, describe)
        self._their_pickler, self._buffer = their_pickler, buffer

    def copes_with(self, decision: Decision) -> bool:
        if "code" in decision.kind.traits:
            return True
        with DryRunPopen():
            return self._their_pickle(decision) is not None

    def own_reduction(self, decision: Decision) -> Reduction | None:
        if "reopens" in decision.kind.traits:
            return None  # dill empties a file when it opens it again
        data = self._their_pickle(decision)
        return None if data is None else (pickle.loads, (data,))

    def _their_pickle(self, decision: Decision) -> bytes | None:
        """Of a culprit on which plain pickle fails, if theirs does not."""
        if decision.plain_python != FAILS:
            return None
        try:
            self._their_pickler(theirs := BytesIO()).dump(decision.obj)
        except Exception:
            return None
        return theirs.getvalue()

    def after_failure(self, error: Exception) -> None:
        """For a message on which their pickler has failed: writes it with repairs, or explains and raises."""
        if not (settings.fix or settings.has_decorated) or self.is_handled(error):
            self.add_report(error)
            raise error
        self._buffer.seek(0)
        self._buffer.truncate()
        self.send_message(self._buffer)


class StartSender(NeighbourSender):
    """Sends a Process with what its worker inherits.

    Outside fix mode, their pickle of it goes inside ours. In fix mode ours goes first, since their
    serializer copies what a forked worker would share, and what is also a global must arrive once.
    """

    def __init__(self, their_loads: Callable[[bytes], object], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._their_loads = their_loads

    def dump_with(self, repair: Repair, obj: object) -> None:
        if obj is self.payload and not settings.fix:
            try:
                with attempt():
                    self._their_pickler(theirs := BytesIO()).dump(obj)
            except Exception:
                if not settings.has_decorated:
                    raise
            else:
                repair.code += code_in(obj)
                obj = Call(self._their_loads, theirs.getvalue())
        super().dump_with(repair, obj)
