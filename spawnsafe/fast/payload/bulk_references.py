"""Puts references to a bulk's objects in a payload's pickle, wherever that gives what pickling them would.

Pickle takes each object as it is when first met. A hook such as `__getstate__` may change a bulk before then.
"""

from __future__ import annotations

from spawnsafe.fast.payload.pickling_hooks import runs_hooks
from spawnsafe.fast.payload.plain_data import NUMBERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.fast.payload.bulk import Use

_MOST_CHECKS = 2  # in one payload


class Part:
    """One bulk, in one payload."""

    def __init__(self, use: Use) -> None:
        self.use = use
        self.named: dict[int, object] = {}  # by their places
        self._sent: dict[int, object] = {}  # by id: those that are named, and all that they held by then
        self._unwalked: list[object] = []
        self._unnamed_roots = set(use.bulk.roots)
        self._is_current: bool | None = True  # None if unknown
        self._checks = 0

    def name(self, obj: object, place: int) -> bool:
        """Returns whether the bulk has the object as pickle would send it."""
        if place not in self.named and not self._is_whole() and id(obj) not in self._sent:
            if self._is_current is None:
                self._checks += 1
                self._is_current = self._checks <= _MOST_CHECKS and self.use.is_current()
            if not self._is_current:
                return False
            self._unwalked.append(obj)
        self._unnamed_roots.discard(id(obj))
        self.named[place] = obj
        return True

    def _is_whole(self) -> bool:
        return not self._unnamed_roots

    def _walk(self) -> None:
        if self._unwalked and not self._is_whole():
            self.use.bulk.survey.add_closure(self._unwalked, self._sent)
            self._unwalked = []

    def before_hook(self) -> None:
        self._walk()
        if self._is_current:
            self._is_current = None

    def has_sent(self, obj: object) -> bool:
        if self.use.bulk.place_of(obj) is None:
            return False
        self._walk()
        return self._is_whole() or id(obj) in self._sent

    def finish(self) -> bool:
        """Notes the containers that were not sent after all. Returns whether all were sent."""
        if self._is_current is not False:
            self.use.source.unsent |= self._unnamed_roots
        return self._is_whole()


class References:
    def __init__(self, uses: list[Use], reducers: dict[type, Any]) -> None:
        self.parts = list(map(Part, uses))
        self.has_run_hooks = False
        self._reducers = reducers
        self._runs_hooks: dict[type, bool] = {}

    def persistent_id(self, obj: object) -> tuple | None:
        if (cls := type(obj)) in NUMBERS:
            return None
        for number, part in enumerate(self.parts):
            if (place := part.use.bulk.place_of(obj)) is not None:
                is_first = not part.named
                if part.name(obj, place):
                    # The classes, so that the sender knows them for part of the worker's code.
                    return number, place, *(part.use.bulk.survey.layouts if is_first else ())
        if (is_hooked := self._runs_hooks.get(cls)) is None:
            is_hooked = self._runs_hooks[cls] = not issubclass(cls, type) and runs_hooks(cls, self._reducers)
        if is_hooked:
            self.has_run_hooks = True
            for part in self.parts:
                part.before_hook()
        return None

    def has_sent(self, obj: object) -> bool:
        return any(part.has_sent(obj) for part in self.parts)

    def array_around(self, obj: object) -> Any:
        """The array in a bulk whose memory this other array or storage views, if any."""
        found = (part.use.array_around(obj) for part in self.parts)
        return next((array for array in found if array is not None and array is not obj), None)
