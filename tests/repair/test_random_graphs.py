"""Culprits planted in random graphs are found exactly, and the repaired copy has the same shape."""

import struct
import threading
import warnings
from multiprocessing.reduction import ForkingPickler

from hypothesis import given, settings
from hypothesis import strategies as st

import spawnsafe


class Plain:
    pass


class Slotted:
    __slots__ = ("a", "b", "c")


NODES = {"list": list, "dict": dict, "plain": Plain, "slotted": Slotted}
LEAVES = {
    "lock": threading.Lock,
    "lambda": lambda: lambda: 1,
    "struct": lambda: struct.Struct("i"),
    "text": lambda: "x",
}

blueprints = st.lists(
    st.tuples(st.sampled_from([*NODES, *NODES, *LEAVES]), st.lists(st.integers(0, 24), max_size=3)),
    max_size=25,
)


def build(blueprint):
    blueprint = [("plain", [1, 2, 3]), *blueprint]
    objects = [(NODES | LEAVES)[kind]() for kind, _ in blueprint]
    for obj, (kind, targets) in zip(objects, blueprint, strict=True):
        for name, target in zip("abc", targets if kind in NODES else (), strict=False):
            child = objects[target % len(objects)]
            if kind == "list":
                obj.append(child)
            elif kind == "dict":
                obj[name] = child
            else:
                setattr(obj, name, child)
    return objects[0]


def children(obj):
    if type(obj) in (list, dict):
        return list(obj.values() if type(obj) is dict else obj)
    return [getattr(obj, name) for name in "abc" if hasattr(obj, name)]


def walk(root):
    """The objects in order of discovery, and the edges between them as positions in that order."""
    order, position, edges = [root], {id(root): 0}, []
    for obj in order:
        for child in children(obj):
            if position.setdefault(id(child), len(order)) == len(order):
                order.append(child)
            edges.append((position[id(obj)], position[id(child)]))
    return order, edges


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(blueprints)
def test_diagnosis_and_repair(blueprint):
    root = build(blueprint)
    order, edges = walk(root)
    planted = {id(obj) for obj in order if type(obj) not in (*NODES.values(), str)}

    findings = spawnsafe.check(root).findings
    assert sum(finding.count for finding in findings) == len(planted)
    reached = [id(eval(finding.path, {"obj": root})) for finding in findings]
    assert len(set(reached)) == len(reached) and set(reached) <= planted

    with spawnsafe.install(fix=True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        copies, copied_edges = walk(ForkingPickler.loads(ForkingPickler.dumps(root)))
    assert (list(map(type, copies)), copied_edges) == (list(map(type, order)), edges)
