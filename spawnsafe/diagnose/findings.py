"""Turns culprits into the entries that a user would recognise."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from spawnsafe.diagnose.advice import advise
from spawnsafe.diagnose.graph import Graph
from spawnsafe.diagnose.locate import Locator
from spawnsafe.diagnose.search import Path, Roots, Search, deepest_steps
from spawnsafe.kinds.classify import Decision
from spawnsafe.kinds.kind import PER_PROCESS, Kind
from spawnsafe.program import places
from spawnsafe.program.ownership import (
    MAIN_NAMES,
    class_module,
    class_name,
    is_users_class,
    is_users_module,
    mro,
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


def _is_users(obj: object, decision: Decision | None) -> bool:
    if decision and "code" in decision.kind.traits:
        return is_users_module(getattr(obj, "__module__", None))
    return is_users_class(type(obj))


class _Context(NamedTuple):
    """What the path to an object says of it."""

    library: Path | None = None  # the outermost library object with nothing of the user's below it
    whole: Decision | None = None  # a culprit above it that speaks for what is carried inside


class _Entry(NamedTuple):
    path: Path
    parts: list[tuple[Path, Decision]]


def _contexts(graph: Graph, paths: list[Path]) -> dict[int, _Context]:
    known: dict[int, _Context] = {}
    for path in paths:
        pending = []
        for each in path.upward():
            if id(each) in known:
                break
            pending.append(each)
        for each in reversed(pending):
            library, whole = known.get(id(each.parent), _Context())
            above = graph.decisions.get(id(each.parent.obj)) if each.parent else None
            decision = graph.decisions.get(id(each.obj))
            if above and "whole" in above.kind.traits and each.step != ".__self__":
                whole = above
            if _is_users(each.obj, decision):
                library = None
                whole = whole if whole and "code" in whole.kind.traits else None
            elif not library and not decision and not any(map(_is_container, mro(type(each.obj))[:-1])):
                library = each
            known[id(each)] = _Context(library, whole)
    return known


def _is_container(cls: type) -> bool:
    return _CONTAINERS.match(class_module(cls)) is not None


def _entries(graph: Graph, roots: Roots, culprits: list[Decision]) -> list[_Entry]:
    paths = Search(graph, roots).paths([decision.obj for decision in culprits])
    contexts = _contexts(graph, paths)
    by_owner: defaultdict[int, list[tuple[Path, Decision]]] = defaultdict(list)
    for path, decision in zip(paths, culprits, strict=True):
        library, whole = contexts[id(path)]
        if whole is None or decision.outcome != CARRIED:
            by_owner[id(library or path)].append((path, decision))
    return [
        _Entry(parts[0][0] if len(parts) == 1 else contexts[id(parts[0][0])].library or parts[0][0], parts)
        for parts in by_owner.values()
    ]


def _outcome(entry: _Entry) -> str:
    return max((decision.outcome for _, decision in entry.parts), key=BEST_TO_WORST.index)


def describe(graph: Graph, roots: Roots, culprits: list[Decision]) -> dict[int, Finding]:
    """The finding that covers each culprit, by the culprit's id."""
    alike: defaultdict[object, list[_Entry]] = defaultdict(list)
    for entry in _entries(graph, roots, culprits):
        kind = entry.parts[0][1].kind.name if len(entry.parts) == 1 else None
        alike[entry.path.shape, kind, type(entry.path.obj), _outcome(entry)].append(entry)
    locator, found = Locator(), {}
    for entries in alike.values():
        finding = _finding(entries[0], len(entries), locator)
        found.update({id(decision.obj): finding for entry in entries for _, decision in entry.parts})
    return found


def _finding(entry: _Entry, count: int, locator: Locator) -> Finding:
    path, (part, decision), outcome = entry.path, entry.parts[0], _outcome(entry)
    folded = len(entry.parts) > 1
    kind = _LIBRARY_OBJECT if folded else decision.kind
    reasons = {each.reason for _, each in entry.parts}
    place = locator.find(path, None if folded else decision)
    return Finding(
        path=path.text,
        kind=kind.name,
        type_name=kind.label(path.obj) if kind.label else type_name(type(path.obj)),
        reason=reasons.pop() if len(reasons) == 1 else str(kind.why),
        advice=advise(kind, outcome, path, place),
        outcome=outcome,
        count=count,
        detail=f"{len(entry.parts)} parts, such as {part.text[len(path.text) :]}" if folded else None,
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
