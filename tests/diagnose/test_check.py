"""What `check` finds, and the path and the line that it gives."""

import collections
import functools
import multiprocessing
import threading
from types import SimpleNamespace

import psutil
import pytest

from spawnsafe import check


def paths(obj):
    return [finding.path for finding in check(obj).findings]


class Node:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def method(self):
        pass


class Slotted:
    __slots__ = ("__hidden", "open")

    def __init__(self):
        self.open, self.__hidden = threading.Lock(), threading.RLock()


class Selective:
    def __init__(self):
        self.dropped, self.sent = threading.Lock(), threading.Lock()

    def __getstate__(self):
        return {"sent": self.sent, "extra": [threading.Lock()]}


class Hostile:
    def __init__(self):
        self.lock = threading.Lock()

    def __repr__(self):
        raise AssertionError

    __eq__ = __bool__ = __len__ = __iter__ = __repr__
    __hash__ = None
    costly = property(__repr__)


Row = collections.namedtuple("Row", "first second")


def closure_over(value):
    return lambda: value


def generator_of(value):
    yield value


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda x: [0, (1, {"k": x})], ["obj[1][1]['k']"]),
        (lambda x: {x: 1}, ["obj.<key>"]),
        (lambda x: {frozenset([x])}, ["obj.<element>.<element>"]),
        (lambda x: collections.deque([0, x]), ["obj[1]"]),
        (lambda x: collections.OrderedDict(a=x), ["obj['a']"]),
        (lambda x: Row(1, x), ["obj.second"]),
        (lambda x: functools.partial(print, 1, end=x), ["obj.keywords['end']"]),
        (lambda x: Node(inner=x).method, ["obj.__self__.inner"]),
        (lambda x: [x.acquire], ["obj[0].__self__"]),
        (lambda x: ValueError("text", x), ["obj.args[1]"]),
        (lambda x: Node(**{"not a name": x}), ["obj.__dict__['not a name']"]),
        (closure_over, ["obj", "obj.<closure value>"]),
        (generator_of, ["obj", "obj.gi_frame.f_locals['value']"]),
        (lambda x: Slotted(), ["obj._Slotted__hidden", "obj.open"]),
        (lambda x: Selective(), ["obj.sent", "obj.<state>['extra'][0]"]),
        (lambda x: [Hostile()], ["obj[0].lock"]),
    ],
)
def test_paths_follow_what_pickle_follows(wrap, expected):
    assert paths(wrap(threading.Lock())) == expected


def test_cycles():
    first = Node()
    first.next = Node(back=first, lock=threading.Lock())
    assert paths(first) == ["obj.next.lock"]


def test_the_line_is_that_of_the_assignment():
    (finding,) = check(Hostile()).findings
    assert finding.location.endswith(f"test_check.py:{Hostile.__init__.__code__.co_firstlineno + 1}")
    assert finding.source == "self.lock = threading.Lock()"


def test_a_deep_graph_is_reported_with_its_repeating_step():
    head = None
    for _ in range(100_000):
        head = Node(link=[head])
    (finding,) = check(SimpleNamespace(head=head)).findings
    assert (finding.kind, finding.path) == ("too deep", "obj.head" + ".link[0]" * 3)
    while head:  # one at a time, or freeing them recurses too
        head = head.link.pop()


def test_what_only_a_starting_worker_can_take_is_fine_and_is_not_duplicated():
    context = multiprocessing.get_context("spawn")
    kit = [context.Queue(), context.Lock(), context.Value("i"), context.Pipe(), context.Process()]
    count = getattr(psutil.Process(), "num_fds", None) or psutil.Process().num_handles
    check(kit)
    before = count()
    assert all(check(kit).ok for _ in range(20))
    assert count() == before


class Malformed:
    def __reduce__(self):
        return 42


def test_a_malformed_reduce_value_is_blamed_on_its_owner():
    assert paths([threading.Lock(), Malformed()]) == ["obj[0]", "obj[1]"]


@pytest.mark.needs("flask")
def test_the_parts_of_a_librarys_object_are_one_entry():
    import flask

    (finding,) = check(Node(app=flask.Flask("shop"))).findings
    assert finding.path == "obj.app" and "parts, such as" in finding.detail


@pytest.fixture
def model():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1))
    model[0].lock = threading.Lock()
    model[1].register_forward_hook(lambda *args: None)
    return model


@pytest.mark.needs("torch")
def test_a_module_tree_is_not_folded(model):
    assert [path.partition("hooks")[0] for path in paths(model)] == ["obj[0].lock", "obj[1]._forward_"]


@pytest.mark.needs("torch")
def test_a_modules_tensors_stay_private(model):
    check(model)
    assert not model[0].weight.is_shared()


@pytest.mark.needs("torch")
def test_a_data_loader_is_understood():
    from torch.utils.data import DataLoader

    loader = DataLoader([threading.Lock()], collate_fn=lambda rows: rows, worker_init_fn=lambda number: None)
    assert paths(loader) == ["dataset[0]", "collate_fn", "worker_init_fn"]
    assert not multiprocessing.active_children()
