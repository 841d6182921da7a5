"""A payload's bulk: its large plain data, which is pickled once, and again only when it has changed.

The bulk's pickle lists all its objects. The payload's own pickle names them by their places in that list,
as persistent ids, so whatever the two have in common is one object in the worker too.
"""

from __future__ import annotations

import os
import pickle
import weakref
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from contextlib import suppress
from io import BytesIO
from itertools import compress, repeat
from multiprocessing.reduction import ForkingPickler
from operator import is_, itemgetter

from spawnsafe.fast.payload import plain_arrays
from spawnsafe.fast.payload.bulk_reader import KEY_SIZE
from spawnsafe.fast.payload.pickling_hooks import is_registered
from spawnsafe.fast.payload.plain_data import NUMBERS, NotPlain, Survey
from spawnsafe.fast.payload.preview import is_long, near
from spawnsafe.hooks.start.inheritance import is_asked_by_name
from spawnsafe.kinds.arrays import bases, is_array
from spawnsafe.kinds.classify import is_private
from spawnsafe.program import reimport
from spawnsafe.program.namespaces import find
from spawnsafe.program.ownership import class_module, class_name, is_users_class, module_of, own_attributes
from spawnsafe.send import leases, roots
from spawnsafe.system import collector, settings
from spawnsafe.system.anonymous import AnonymousFile
from spawnsafe.system.handover import reducers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SMALLEST = 10_000  # bulk, in references
_MOST_REMEMBERED = 16
_STANDARD = {"builtins", "collections", "copyreg", "datetime", "decimal", "pathlib", "spawnsafe"}
_INSTALLED = {"numpy", "torch"}


def _is_numbers(root: Any) -> bool:
    return type(root) is list and type(root[0]) in NUMBERS and set(map(type, root)) <= NUMBERS


def _admits(cls: type) -> bool:
    """Whether nobody has told pickle or spawnsafe how to send the class, and a worker finds it by name."""
    module, name = class_module(cls), class_name(cls)
    is_taught = cls in (table := reducers()) and module_of(table[cls]) != "torch.multiprocessing.reductions"
    if is_taught or is_private(cls) or is_registered(cls) or find(module, name) is not cls:
        return False
    return not (is_users_class(cls) and reimport.may_lack(module, name.partition(".")[0]))


def _attributes(example: object) -> list[str]:
    return [name for name in own_attributes(example) if type(name) is str and name[:2] != "__"]


class Bulk:
    """Plain data as it was at one moment, in a file."""

    def __init__(self, survey: Survey, containers: list[Any]) -> None:
        self.survey, self.roots = survey, list(map(id, containers))
        objects = sorted(survey.objects.values(), key=id)
        survey.objects.clear()
        self._addresses = array("Q", map(id, objects))
        packages = set[str]()

        class Pickler(pickle.Pickler):
            def reducer_override(self, obj: object) -> Any:
                if type(obj) not in survey.layouts and not any(obj is cls for cls in survey.layouts):
                    packages.add(package := str(module_of(obj)).partition(".")[0])
                    if package not in _STANDARD and package not in _INSTALLED:
                        raise NotPlain  # such as a date's time zone
                    return plain_arrays.reduce(obj)
                return NotImplemented

        types = list(map(type, objects)) if survey.layouts else []
        # Each instance's state is a dict that lives only while loading. Strings made between those would
        # keep their memory from being given back, so they go first.
        strings = list(compress(objects, map(is_, types, repeat(str))))
        protocol = 4 if survey.replaces_fork else None  # from 5 on, a loaded array does not own its memory
        Pickler(data := BytesIO(), protocol).dump((strings, containers, objects))
        counts = Counter(types)
        layouts = {
            (class_module(c), class_name(c)): (
                layout,
                counts[c],
                _attributes(objects[types.index(c)]),
            )
            for c, layout in survey.layouts.items()
        }
        self.file, self.key = AnonymousFile(), os.urandom(KEY_SIZE)
        self.file.append(self.key + pickle.dumps((layouts, packages & _INSTALLED, len(data.getbuffer()))))
        self.file.append(data.getbuffer())

    def place_of(self, obj: object) -> int | None:
        """Where the object is in the bulk's list. Only what `recheck` returns keeps the answer true."""
        at = bisect_left(self._addresses, address := id(obj))
        return at if at < len(self._addresses) and self._addresses[at] == address else None


class Use:
    """A bulk that is known to be current, for workers that start together."""

    def __init__(self, source: Source, bulk: Bulk, containers: list[Any], alive: list[Any]) -> None:
        self.source, self.bulk, self.containers, self._alive = source, bulk, containers, alive
        self._arrays: list[tuple[int, Any]] | None = None  # by the address of their items

    def is_current(self) -> bool:
        alive = self.bulk.survey.recheck(self.containers)
        self._alive = self._alive + alive if alive else self._alive
        return alive is not None

    def array_around(self, obj: Any) -> Any:
        """The bulk's array whose memory this array or storage views, if any."""
        if not any(cls.__name__ == "ndarray" for cls in self.bulk.survey.classes):
            return None
        if is_array(owner := bases(obj)[-1]):
            return owner if self.bulk.place_of(owner) is not None else None
        if self._arrays is None:
            arrays = (each for group in self._alive if is_array(group[0]) for each in group)
            self._arrays = sorted(((each.ctypes.data, each) for each in arrays), key=itemgetter(0))
        address = obj.ctypes.data if is_array(obj) else obj.data_ptr()
        if at := bisect_right(self._arrays, address, key=itemgetter(0)):
            start, array = self._arrays[at - 1]
            return array if address < start + array.nbytes else None
        return None


class Source:
    """Some containers that are sent again and again. It lives as long as what they were last sent with."""

    def __init__(self, replaces_fork: bool) -> None:
        self._replaces_fork = replaces_fork
        self.bulk: Bulk | None = None
        self.unsent: set[int] = set()  # those that a `__getstate__` has kept back

    def use(self, containers: list[Any]) -> Use | None:
        containers = [each for each in containers if id(each) not in self.unsent]
        for is_new in (False, True):
            if is_new:
                self.bulk = None  # first, as the old one may be large
                self.bulk = self._make(containers)
            if self.bulk and self.unsent.isdisjoint(self.bulk.roots):
                by_id = dict(zip(map(id, containers), containers, strict=True))
                ours = [by_id[key] for key in self.bulk.roots]
                if (alive := self.bulk.survey.recheck(ours)) is not None:
                    return Use(self, self.bulk, ours, alive)
        return None

    def _make(self, containers: list[Any]) -> Bulk | None:
        with collector.paused(), suppress(NotPlain, OSError, RecursionError, pickle.PicklingError):
            survey = Survey(_admits, replaces_fork=self._replaces_fork)
            plain = list(filter(survey.add, containers))
            return Bulk(survey, plain) if survey.size >= _SMALLEST else None
        return None


_sources: weakref.WeakValueDictionary[tuple[int, ...], Source] = weakref.WeakValueDictionary()
_sent_to: dict[tuple[int, ...], weakref.ref] = {}  # for recent sources: their latest pool, epoch or Process
_repeated: list[Source] = []  # those that go to one pool or Process after another outlive the latest
_uses: weakref.WeakKeyDictionary[Any, list[Use]] = weakref.WeakKeyDictionary()


def _has_many_to_come(process: Any) -> bool:
    """Making a bulk costs as much as four picklings. A loader's workers start again in each epoch."""
    return leases.more_will_start() >= (1 if roots.is_loader_worker(process) else 3)


def _find_uses(process: Any, method: str) -> list[Use]:
    """Containers may share objects, so make one bulk. Lists of numbers, often reshuffled, make another."""
    groups: tuple[list[Any], list[Any]] = [], []
    for container in filter(is_long, near(process)):
        groups[_is_numbers(container)].append(container)
    as_fork = settings.fix and any(groups) and not is_asked_by_name(process, method)
    holder, owner = leases.holder_of(process), roots.group_of(process) or process
    sources, repeated, uses = [], [], list[Use]()
    for group in groups:
        if not (group := [each for each in group if all(u.bulk.place_of(each) is None for u in uses)]):
            continue
        key = as_fork, *map(id, group)
        sources.append(source := _sources.setdefault(key, Source(as_fork)))
        earlier, _sent_to[key] = _sent_to.pop(key, None), weakref.ref(owner)
        if earlier and earlier() is not owner and holder is process:
            repeated.append(source)
        if (earlier or _has_many_to_come(process)) and (use := source.use(group)):
            uses.append(use)
    leases.hold("bulk", sources, holder)
    _repeated[:] = repeated
    for key in list(_sent_to)[:-_MOST_REMEMBERED]:
        _sent_to.pop(key, None)
    return uses


def uses_for(process: Any, method: str) -> list[Use]:
    """The bulks in this worker's payload. Workers that start together need one check between them."""
    if vars(ForkingPickler).keys() & {"reducer_override", "persistent_id"}:  # the program's own
        return []
    if (batch := roots.batch_of(process)) is None:
        return _find_uses(process, method)
    uses = _uses.pop(batch) if batch in _uses else _find_uses(process, method)
    if leases.more_will_start():
        _uses[batch] = uses
    return uses


def forget_check(process: Any) -> None:
    """Code has run that may have changed the data, so the next worker needs a check of its own."""
    if (batch := roots.batch_of(process)) is not None:
        _uses.pop(batch, None)
