"""Renews locks for `copy`, `pickle` and `torch.save`, in pickles that load without spawnsafe."""

from __future__ import annotations

import copy
import copyreg
import functools
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from typing import Any, ClassVar

from spawnsafe.kinds.classify import PRIVATE_MARK, Scope
from spawnsafe.kinds.threads import LOCK_TYPES, renew
from spawnsafe.program.ownership import ATOMS, frames
from spawnsafe.system.weakly import weakly

_MAPPINGS = (dict, OrderedDict, defaultdict)
_CONTAINERS = frozenset({list, tuple, deque, *_MAPPINGS})


class _Renewed:
    """Becomes a fresh lock when it is pickled or deep-copied."""

    # While a pickler remembers one, objects that share a lock get the same one, and so share the copy.
    _live: ClassVar[weakref.WeakValueDictionary[int, _Renewed]] = weakref.WeakValueDictionary()

    def __init__(self, lock: object) -> None:
        self.lock = lock

    @classmethod
    def of(cls, lock: object) -> _Renewed:
        return cls._live.setdefault(id(lock), cls(lock))

    def __reduce__(self) -> tuple:
        function, args = renew(self.lock)
        return function, tuple(_Renewed.of(each) if type(each) in LOCK_TYPES else each for each in args)


def _holders(state: dict) -> set[int]:
    """The ids of the locks in nested containers, and of each container that leads to one."""
    parents: defaultdict[int, list[int]] = defaultdict(list)
    pending: list = [state]
    locks: list = []
    for container in pending:
        values: Any = container.values() if type(container) in _MAPPINGS else container
        if ATOMS.issuperset(map(type, values)):
            continue
        for value in values:
            if type(value) in _CONTAINERS or type(value) in LOCK_TYPES:
                if id(value) not in parents:
                    (pending if type(value) in _CONTAINERS else locks).append(value)
                parents[id(value)].append(id(container))
    holders, queue = set(), list(map(id, locks))
    while queue:
        if (key := queue.pop()) not in holders:
            holders.add(key)
            queue += parents.get(key, ())
    return holders


def _replace(value: Any, holders: set[int], make: Any, done: dict[int, Any]) -> Any:
    if id(value) not in holders:
        return value
    if id(value) in done:
        return done[id(value)]
    if type(value) in LOCK_TYPES:
        return done.setdefault(id(value), make(value))
    if type(value) is tuple:
        return done.setdefault(id(value), tuple(_replace(each, holders, make, done) for each in value))
    twin = done[id(value)] = copy.copy(value)
    for key, each in value.items() if type(value) in _MAPPINGS else enumerate(value):
        if id(each) in holders:
            twin[key] = _replace(each, holders, make, done)
    return twin


class _State(dict):
    """Holds real, fresh locks, which `copy.copy` takes as they are. Pickled, it is a plain dict."""

    originals: dict[int, object]

    def __reduce_ex__(self, protocol: object) -> tuple:
        def stand_in(lock: object) -> _Renewed:
            return _Renewed.of(self.originals.get(id(lock), lock))

        state = dict(self)
        return dict, (), None, None, iter(_replace(state, _holders(state), stand_in, {}).items())

    def __copy__(self) -> _State:
        twin = _State(self)
        twin.originals = self.originals
        return twin

    copy = __copy__


def strip_locks(state: Mapping[str, Any]) -> dict[str, Any]:
    """A `__getstate__` value in which each lock, also in nested lists and dicts, is a fresh one.

    `state` is not changed, the class needs no `__setstate__`, and the pickle loads without spawnsafe.
    """
    plain, originals = dict(state), {}
    memo: dict[int, Any] = {}

    def fresh(lock: object) -> object:
        twin = copy.deepcopy(_Renewed.of(lock), memo)
        originals[id(twin)] = lock
        return twin

    holders = _holders(plain)
    if not holders:
        return plain
    stripped = _State(_replace(plain, holders, fresh, {}))
    stripped.originals = originals
    return stripped


# For each @picklable instance that is being copied or pickled, the id of the frame that asked for it.
_open: dict[object, int] = {}


def _renew_if_inside(lock: Any) -> Any:
    """The copyreg entry for locks. Outside a @picklable instance it does what pickle always does."""
    callers = set(map(id, frames(sys._getframe(1)))) if _open else set()
    return renew(lock) if callers.intersection(list(_open.values())) else lock.__reduce_ex__(2)


setattr(_renew_if_inside, PRIVATE_MARK, True)
_LOCK_REDUCER = weakly(_renew_if_inside)


def renew_locks_within(cls: Any) -> None:
    """Makes copies of this class's instances renew their locks, however deep those lie."""
    inherited = inherited_method(cls, "__reduce_ex__")

    def __reduce_ex__(self: object, protocol: int) -> Any:
        reduction = inherited(self, protocol)
        if type(reduction) is not tuple:
            return reduction
        scope, key = Scope(reduction), object()
        asker: Any = sys._getframe(1)
        while asker.f_back and asker.f_globals.get("__name__", "").startswith("spawnsafe."):
            asker = asker.f_back
        _open[key] = id(asker)
        scope.close = functools.partial(_open.pop, key)
        return scope

    cls.__reduce_ex__ = __reduce_ex__
    if not hasattr(cls, "__copy__"):
        cls.__copy__ = _shallow_copy
    for lock_type in LOCK_TYPES:
        copyreg.dispatch_table.setdefault(lock_type, _LOCK_REDUCER)


def _shallow_copy(self: Any) -> Any:
    reduction = self.__reduce_ex__(4)
    if isinstance(reduction, str):
        return self
    return copy._reconstruct(self, None, *map_state(reduction, strip_locks))  # type: ignore[attr-defined]


def inherited_method(cls: type, name: str) -> Any:
    """What the method would do if it were not about to be replaced on this class."""
    own = cls.__dict__.get(name)
    return own or (lambda self, *args: getattr(super(cls, self), name)(*args))


def map_state(reduction: Any, change: Any) -> Any:
    """The reduce value with its attribute tables changed. With slots there are two of them."""
    if isinstance(reduction, str) or len(reduction) < 3:
        return reduction
    state = reduction[2]
    if type(state) is tuple:
        state = tuple(change(part) if isinstance(part, dict) else part for part in state)
    elif isinstance(state, dict):
        state = change(state)
    return *reduction[:2], state, *reduction[3:]
