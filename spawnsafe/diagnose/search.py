"""Finds a shortest path to each culprit.

The search is breadth first, and expands a batch of objects at a time with iterators that run in C.
It remembers only which batch found an object. Edges are labelled on the way back from the culprits.
"""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, compress, count
from operator import itemgetter
from typing import Any, NamedTuple

from spawnsafe.diagnose.graph import ITEM, STATE, Graph, step_text
from spawnsafe.program.ownership import ATOMS

_BATCH, _SHORT = 512, 32
_FLAT = frozenset({dict, list, tuple})

Roots = list[tuple[str, object]]


class Path(NamedTuple):
    """An object, and the way to it from a root."""

    obj: object
    parent: Path | None
    step: str
    shape: int  # the same for paths that differ only in an index or key

    def upward(self) -> Iterator[Path]:
        path: Path | None = self
        while path is not None:
            yield path
            path = path.parent

    @property
    def text(self) -> str:
        return "".join(reversed([each.step for each in self.upward()]))


class Search:
    def __init__(self, graph: Graph, roots: Roots) -> None:
        self._graph, self._roots = graph, roots
        self._readers: dict[type, Any] = dict.fromkeys((list, tuple), chain.from_iterable)
        self._readers[dict] = _keys_and_values
        self._level = list({id(obj): obj for _, obj in roots}.values())
        self._found_by: dict[int, tuple[int, list] | None] = dict.fromkeys(map(id, self._level))
        self._progress = self._walk()

    def _reader(self, cls: type) -> Any:
        if cls not in self._readers:
            self._readers[cls] = _attribute_values if self._graph.is_plain(cls) else self._edge_ends
        return self._readers[cls]

    def _edge_ends(self, objects: list) -> Iterable[object]:
        return map(itemgetter(2), chain.from_iterable(map(self._graph.edges, objects)))

    def _children(self, batch: list) -> list:
        classes = set(map(type, batch))
        if len(classes) == 1:
            return list(self._reader(classes.pop())(batch))
        return list(chain.from_iterable(self._reader(type(obj))([obj]) for obj in batch))

    def _walk(self) -> Iterator[bool]:
        level, depth = self._level, 0
        while level:
            following: list = []
            for start in range(0, len(level), _BATCH):
                batch = level[start : start + _BATCH]
                children = self._children(batch)
                if inner := set(map(type, children)) - ATOMS:
                    children = list(compress(children, map(inner.__contains__, map(type, children))))
                    children = _without_flat(children)
                    fresh = dict(zip(map(id, children), children, strict=True))
                    for known in fresh.keys() & self._found_by.keys():
                        del fresh[known]
                    self._found_by.update(dict.fromkeys(fresh, (depth, batch)))
                    following += fresh.values()
                    yield True
            level, depth = following, depth + 1

    def reaches(self, obj: object) -> bool:
        while id(obj) not in self._found_by:
            if not next(self._progress, False):
                return False
        return True

    def paths(self, culprits: Collection[object]) -> list[Path]:
        """One for each culprit, in their order."""
        links = self._links([obj for obj in culprits if self.reaches(obj)])
        shapes: dict[tuple[int, str], int] = {}
        last_steps: list[str] = []

        def extend(parent: Path | None, obj: object, step: str, pattern: str) -> Path:
            if parent and last_steps[parent.shape] == pattern and pattern != "[]":
                return Path(obj, parent, step, parent.shape)  # the links of a chain are one entry
            shape = shapes.setdefault((parent.shape if parent else -1, pattern), len(shapes))
            last_steps.extend([pattern] * (len(shapes) - len(last_steps)))
            return Path(obj, parent, step, shape)

        made = {id(obj): extend(None, obj, name, name) for name, obj in reversed(self._roots)}
        for culprit in culprits:
            if id(culprit) not in self._found_by:  # inside a recipe that has no steps of its own
                made[id(culprit)] = extend(made[id(self._roots[0][1])], culprit, ".<state>", ".<state>")
            missing = [culprit]
            while id(missing[-1]) not in made:
                missing.append(links[id(missing[-1])][0])
            for obj in reversed(missing[:-1]):
                parent, form, key = links[id(obj)]
                step = step_text(form, key)
                made[id(obj)] = extend(made[id(parent)], obj, step, "[]" if form in (ITEM, STATE) else step)
        return [made[id(culprit)] for culprit in culprits]

    def _edges_to(self, children: set[int], parent: Any) -> Iterable[tuple[int, object, object]]:
        """At least those that lead to these children. A long list is sifted in C."""
        if type(parent) not in (list, tuple):
            return self._graph.edges(parent)
        return (
            (ITEM, at, parent[at]) for at in compress(count(), map(children.__contains__, map(id, parent)))
        )

    def _links(self, culprits: list) -> dict[int, tuple[object, int, object]]:
        """The parent and the step of each culprit and of its ancestors. Each batch is read once."""
        wanted: defaultdict[int, dict[int, tuple[list, set[int]]]] = defaultdict(dict)

        def want(obj: object) -> None:
            if origin := self._found_by[id(obj)]:
                depth, batch = origin
                wanted[depth].setdefault(id(batch), (batch, set()))[1].add(id(obj))

        for culprit in culprits:
            want(culprit)
        links = {}
        for depth in range(max(wanted, default=-1), -1, -1):
            for batch, children in wanted[depth].values():
                for parent in batch:
                    if len(batch) > 1 and children.isdisjoint(map(id, self._reader(type(parent))([parent]))):
                        continue
                    want(parent)
                    for form, key, child in self._edges_to(children, parent):
                        if id(child) in children:
                            children.remove(id(child))
                            links[id(child)] = parent, form, key
                            if not children:
                                break
        return links


def _without_flat(objects: list) -> list:
    """Leaves out runs of short containers that hold only atoms. Most records are such, and lead nowhere."""
    runs = (objects[start : start + _BATCH] for start in range(0, len(objects), _BATCH))
    return list(chain.from_iterable(run for run in runs if not (_are_flat(run[:1]) and _are_flat(run))))


def _are_flat(run: list) -> bool:
    return (
        _FLAT.issuperset(map(type, run))
        and sum(map(len, run)) <= _BATCH * _SHORT  # a long one that many share would be read for each
        and ATOMS.issuperset(map(type, gc.get_referents(*run)))
    )


def _keys_and_values(dicts: list) -> Iterable[object]:
    return chain(chain.from_iterable(map(dict.values, dicts)), chain.from_iterable(dicts))


def _attribute_values(instances: list) -> Iterable[object]:
    return chain.from_iterable(map(dict.values, map(vars, instances)))  # type: ignore[arg-type]


def deepest_steps(graph: Graph, roots: Roots, limit: int = 2000) -> tuple[list[str], object]:
    """The longest path in the order in which pickle descends, followed up to a limit, and its last object."""
    seen: set[int] = set()
    stack: list[tuple[Any, Any, Iterator]] = [(None, None, ((None, name, obj) for name, obj in roots))]
    deepest: list = []
    while stack and len(stack) < limit:
        edge = next(
            (edge for edge in stack[-1][2] if type(edge[2]) not in ATOMS and id(edge[2]) not in seen), None
        )
        if edge is None:
            deepest = list(stack) if len(stack) > len(deepest) else deepest
            stack.pop()
        else:
            seen.add(id(edge[2]))
            stack.append((edge[:2], edge[2], iter(graph.edges(edge[2]))))
    route = max(stack, deepest, key=len)[1:]
    steps = [key if form is None else step_text(form, key) for (form, key), _, _ in route]
    return steps, route[len(route) // 2][1]
