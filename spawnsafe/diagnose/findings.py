"""Turns culprits into the entries that a user would recognise."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from spawnsafe.diagnose.advice import advise
from spawnsafe.diagnose.graph import Graph
from spawnsafe.diagnose.locate import Locator
from spawnsafe.diagnose.search import Roots, Search, Trail, deepest_steps
from spawnsafe.kinds.judge import Verdict
from spawnsafe.kinds.kind import PER_PROCESS, Kind
from spawnsafe.program import places
from spawnsafe.program.ownership import (
    MAIN_NAMES,
    class_module,
    class_name,
    is_users_class,
    is_users_module,
    lineage,
)
from spawnsafe.report.model import Finding
from spawnsafe.report.outcomes import BEST_TO_WORST, CARRIED, REFUSED

# Objects from these only hold what the user has put into them.
_CONTAINERS = re.compile(
    r"(builtins|collections|types|argparse|functools|dataclasses|weakref|itertools|multiprocessing|concurrent"
    r"|numpy|torch\.nn|torch\.utils\.data|torchvision\.transforms)(\.|$)"
)

_LIBRARY_OBJECT = Kind(
    "library object",
    "",
    why="it comes from a library, and holds things that belong to this process",
    fix="create it in the worker",
    edit=PER_PROCESS,
)


def type_name(cls: type) -> str:
    module = class_module(cls)
    return class_name(cls) if module in ("builtins", *MAIN_NAMES) else f"{module}.{class_name(cls)}"


def _is_users(obj: object, verdict: Verdict | None) -> bool:
    if verdict and "code" in verdict.kind.traits:
        return is_users_module(getattr(obj, "__module__", None))
    return is_users_class(type(obj))


class _Context(NamedTuple):
    """What the path to an object says of it."""

    library: Trail | None = None  # the outermost library object with nothing of the user's below it
    whole: Verdict | None = None  # a culprit above it that speaks for what is carried inside


class _Entry(NamedTuple):
    trail: Trail
    parts: list[tuple[Trail, Verdict]]


def _contexts(graph: Graph, trails: list[Trail]) -> dict[int, _Context]:
    known: dict[int, _Context] = {}
    for trail in trails:
        pending = []
        for each in trail.upward():
            if id(each) in known:
                break
            pending.append(each)
        for each in reversed(pending):
            library, whole = known.get(id(each.parent), _Context())
            above = graph.verdicts.get(id(each.parent.obj)) if each.parent else None
            verdict = graph.verdicts.get(id(each.obj))
            if above and "whole" in above.kind.traits and each.step != ".__self__":
                whole = above
            if _is_users(each.obj, verdict):
                library = None
                whole = whole if whole and "code" in whole.kind.traits else None
            elif not library and not verdict and not any(map(_is_container, lineage(type(each.obj))[:-1])):
                library = each
            known[id(each)] = _Context(library, whole)
    return known


def _is_container(cls: type) -> bool:
    return _CONTAINERS.match(class_module(cls)) is not None


def _entries(graph: Graph, roots: Roots, culprits: list[Verdict]) -> list[_Entry]:
    trails = Search(graph, roots).trails([verdict.obj for verdict in culprits])
    contexts = _contexts(graph, trails)
    by_owner: defaultdict[int, list[tuple[Trail, Verdict]]] = defaultdict(list)
    for trail, verdict in zip(trails, culprits, strict=True):
        library, whole = contexts[id(trail)]
        if whole is None or verdict.outcome != CARRIED:
            by_owner[id(library or trail)].append((trail, verdict))
    return [
        _Entry(parts[0][0] if len(parts) == 1 else contexts[id(parts[0][0])].library or parts[0][0], parts)
        for parts in by_owner.values()
    ]


def _outcome(entry: _Entry) -> str:
    return max((verdict.outcome for _, verdict in entry.parts), key=BEST_TO_WORST.index)


def describe(graph: Graph, roots: Roots, culprits: list[Verdict]) -> dict[int, Finding]:
    """The finding that covers each culprit, by the culprit's id."""
    alike: defaultdict[object, list[_Entry]] = defaultdict(list)
    for entry in _entries(graph, roots, culprits):
        kind = entry.parts[0][1].kind.name if len(entry.parts) == 1 else None
        alike[entry.trail.shape, kind, type(entry.trail.obj), _outcome(entry)].append(entry)
    locator, found = Locator(), {}
    for entries in alike.values():
        finding = _finding(entries[0], len(entries), locator)
        found.update({id(verdict.obj): finding for entry in entries for _, verdict in entry.parts})
    return found


def _finding(entry: _Entry, count: int, locator: Locator) -> Finding:
    trail, (part, verdict), outcome = entry.trail, entry.parts[0], _outcome(entry)
    folded = len(entry.parts) > 1
    kind = _LIBRARY_OBJECT if folded else verdict.kind
    reasons = {each.reason for _, each in entry.parts}
    place = locator.find(trail, None if folded else verdict)
    return Finding(
        path=trail.path,
        kind=kind.name,
        type_name=kind.label(trail.obj) if kind.label else type_name(type(trail.obj)),
        reason=reasons.pop() if len(reasons) == 1 else str(kind.why),
        advice=advise(kind, outcome, trail, place),
        outcome=outcome,
        count=count,
        detail=f"{len(entry.parts)} parts, such as {part.path[len(trail.path) :]}" if folded else None,
        **places.fields(place),
    )


def too_deep(graph: Graph, roots: Roots) -> Finding:
    steps, link = deepest_steps(graph, roots)
    half = steps[len(steps) // 2 :]
    period = next((size for size in range(1, 9) if half[size:-8] == half[: -8 - size]), None)
    if period:
        start = next(
            at for at in range(1, len(steps)) if steps[at : at + 3 * period] == steps[at : at + period] * 3
        )
        repeated = "".join(steps[start : start + period])
    else:
        start, repeated = 1, Counter(half).most_common(1)[0][0]
    place = places.of_class(type(link)) if is_users_class(type(link)) else None
    return Finding(
        path=f"{''.join(steps[:start])}{repeated * 3}",
        kind="too deep",
        type_name=type_name(type(link)),
        reason="the graph is too deep: pickle recurses once for each link,"
        f" and {repeated} repeats beyond its limit",
        advice="send the links as a flat list, and join them again in __setstate__",
        outcome=REFUSED,
        **places.fields(place),
    )
