"""Sends a payload for a pool that has a serializer of its own, which keeps all that it can send."""

from __future__ import annotations

import pickle
from io import BytesIO
from multiprocessing.reduction import ForkingPickler

from spawnsafe.kinds.kind import FAILS, Call
from spawnsafe.program.reach import code_in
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


class NeighbourSender(PayloadSender):
    """`their_pickler` makes the pool's own pickler for a file."""

    def __init__(
        self,
        their_pickler: Callable[[Any], Any],
        buffer: BytesIO,
        payload: object,
        protocol: int | None,
        describe: Describe,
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
        if decision.plain_python != FAILS:
            return False
        try:
            with DryRunPopen():
                self._their_pickler(BytesIO()).dump(decision.obj)
        except Exception:
            return False
        return True

    def own_reduction(self, decision: Decision) -> Reduction | None:
        if decision.plain_python != FAILS or "reopens" in decision.kind.traits:
            return None  # dill empties a file when it opens it again
        try:
            self._their_pickler(theirs := BytesIO()).dump(decision.obj)
        except Exception:
            return None
        return pickle.loads, (theirs.getvalue(),)

    def after_failure(self, error: Exception) -> None:
        """For a message on which their pickler has failed: writes it with repairs, or explains and raises."""
        if not (settings.fix or settings.has_decorated) or self.is_handled():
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
