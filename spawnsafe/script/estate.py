"""What the workers of one pool inherit. Their tasks are not known when they start, so it comes in parts."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from types import FunctionType, GeneratorType, MethodType

from spawnsafe.kinds.code import has_name
from spawnsafe.kinds.kind import Call
from spawnsafe.program.ownership import ATOMS
from spawnsafe.script import project, samples
from spawnsafe.script.reach import Reach, search_data
from spawnsafe.script.survey import SHARED, Candidate, survey
from spawnsafe.system import settings
from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.script.reach import Key

_LARGEST_INLINE, _LARGEST_SNAPSHOT = 1 << 12, 10_000

_opened: dict[bytes, AnonymousFile | None] = {}  # in a worker, the estate of its pool
_received: set[tuple[bytes, int]] = set()


class Estate:
    def __init__(self) -> None:
        self._token = os.urandom(8)
        self._file = AnonymousFile() if settings.fix else None  # so that a large global is sent once
        self._then: dict[Key, tuple[Any, Any]] = {}
        self._shared: list[Candidate] = []
        self._parts: dict[Key, tuple | None] = {}
        self._calls: dict[tuple, Call | None] = {}
        self._count = 0
        self._initializer: Reach | None = None
        self.samples = list(samples.take()) if settings.fix else []
        if settings.fix:
            self._take_snapshot()

    def _take_snapshot(self) -> None:
        """A forked worker has the values from when the pool was made, not from when a task is sent."""
        mentioned = project.mentioned_names()
        for _, owner, table in project.tables():
            for name in mentioned & table.keys():
                value = table[name]
                is_small = type(value) in (dict, list, set) and len(value) <= _LARGEST_SNAPSHOT
                self._then[owner, name] = value, value.copy() if is_small else value
                if type(value) not in ATOMS and not name.startswith("__") and search_data(value)[1]:
                    self._shared.append(Candidate((owner, name), value, SHARED, [], []))

    def _as_it_was(self, candidate: Candidate) -> Candidate:
        if candidate.key in self._then:
            value, copy = self._then[candidate.key]
            unchanged = copy is value or (
                len(copy) == len(value) and list(map(id, _items(copy))) == list(map(id, _items(value)))
            )
            candidate.value = value if unchanged else copy
        return candidate

    def at_start(self, candidates: list[Candidate], initializer: Reach) -> tuple[list[Candidate], Call]:
        """Adds what can only be handed over now, and sets aside what the initializer sets for itself."""
        self._initializer = initializer
        wanted = {candidate.key for candidate in candidates}
        self._parts.update(dict.fromkeys(wanted))
        unread = [candidate for candidate in self._shared if candidate.key not in wanted]
        for candidate in unread:
            candidate.quiet = True  # until a task reads it
        kept = [self._as_it_was(candidate) for candidate in candidates if not candidate.replaced]
        return kept + unread, Call(_open, self._token, self._file)

    def may_add_to(self, code: list[Any]) -> bool:
        """A quick look, for the many tasks whose code is known to need nothing."""
        return self._calls.get(tuple(code), True) is not None

    def for_task(self, code: list[Any], pack: Callable[[list[Candidate]], bytes]) -> Call | None:
        signature = tuple(map(_definition, code)) if settings.fix else tuple(code)
        if signature not in self._calls:
            if len(self._calls) > 1024:
                self._calls.clear()
            candidates = survey(code, self._initializer)[0]
            if fresh := [self._as_it_was(each) for each in candidates if each.key not in self._parts]:
                self._parts.update(dict.fromkeys((each.key for each in fresh), self._store(pack(fresh))))
            parts = sorted({part for each in candidates if (part := self._parts[each.key])})
            self._calls[signature] = Call(_receive, self._token, parts) if parts else None
        return self._calls[signature]

    def _store(self, data: bytes) -> tuple:
        self._count += 1
        if self._file is None or len(data) <= _LARGEST_INLINE:
            return self._count, data
        return self._count, (self._file.append(data), len(data))


def _definition(code: Any) -> object:
    """Closures are made anew for each task, and must not be kept alive.

    A function with a name counts as itself, since all that one decorator wraps share their code.
    """
    if type(code) is GeneratorType:
        return code.gi_code
    if type(code) is MethodType:
        return _definition(code.__func__)
    return code.__code__ if type(code) is FunctionType and not has_name(code) else code


def _items(container: Any) -> Any:
    return [*container, *container.values()] if type(container) is dict else container


def _open(token: bytes, file: AnonymousFile | None) -> None:
    _opened[token] = file


def _receive(token: bytes, parts: list[tuple]) -> None:
    if token not in _opened:
        return  # the parent reads its own tasks when it terminates a pool
    for number, data in parts:
        if (token, number) not in _received:
            if type(data) is tuple:
                with _opened[token].map(private=True) as memory, memoryview(memory) as view:  # type: ignore[union-attr]
                    pickle.loads(view[data[0] : data[0] + data[1]])
            else:
                pickle.loads(data)
            _received.add((token, number))
