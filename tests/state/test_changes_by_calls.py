"""A worker that is asked for by name keeps its own of what its code changes by handing it on."""

import pytest

from .tools import script

BY_NAME = "print(in_pool(mp.get_context('spawn')))"
numpy, torch = pytest.mark.needs("numpy"), pytest.mark.needs("torch")

# The top level, the body of a step that the parent and the worker each take once, and what it leaves.
STEPS = {
    "argument": ("DATA = []\ndef add(to): to.append(1)", "add(DATA)", "DATA", "[1]"),
    "handed on": (
        "DATA = []\nclass Sink:\n    def take(self, n, to): add(to=to)\ndef add(to): to[len(to):] = [1]",
        "Sink().take(1, DATA)",
        "DATA",
        "[1]",
    ),
    "default": ("def add(to=[]): to.append(1)", "add()", "add.__defaults__", "([1],)"),
    "in a tuple": ("DATA = ([], 0)", "DATA[0].append(1)", "DATA", "([1], 0)"),
    "operator": ("DATA = []", "alias = DATA; alias += [1]", "DATA", "[1]"),
    "heap": ("import heapq\nDATA = []", "heapq.heappush(DATA, 1)", "DATA", "[1]"),
    "iterator": ("DATA = iter('abc')", "next(DATA)", "list(DATA)", "['b', 'c']"),
    "stream": ("import io\nDATA = io.StringIO()", "print(1, end='', file=DATA)", "DATA.getvalue()", "1"),
    "method": ("import collections\nDATA = collections.deque('abc')", "DATA.rotate()", "DATA[0]", "c"),
    "out": ("import numpy\nDATA = numpy.zeros(1)", "numpy.add(DATA, 1, out=DATA)", "DATA", "[1.]"),
    "large": ("import numpy\nDATA = numpy.zeros(3_000_000)", "DATA[0] += 1", "DATA[0]", "1.0"),
    "tensor": ("import torch\nDATA = torch.zeros(1)", "DATA.add_(1)", "DATA.item()", "1.0"),
}
MARKS = {"out": numpy, "large": numpy, "tensor": torch}


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in STEPS])
def test_the_worker_starts_from_its_own(run, name):
    top, step, result, expected = STEPS[name]
    run(script(f"{top}\ndef step(): {step}", "step()", f"step() or {result}", BY_NAME), "--fix").printed(
        expected
    )


@pytest.mark.parametrize(
    ("top", "result"),
    [
        ("def add(to, source): to.extend(source)", "add([], DATA) or add(source=DATA, to=[]) or DATA[-1]"),
        ("def grown(items): items = list(items); items.append(0); return items", "grown(DATA)[-2]"),
        ("", "next(reversed(DATA))"),
    ],
    ids=["another argument", "a copy", "an iterator over it"],
)
def test_what_it_only_reads_is_the_parents(run, top, result):
    run(script(f"DATA = [1]\n{top}", "DATA.append(2)", result, BY_NAME), "--fix").printed("2")


def test_a_librarys_object_is_not_changed_by_being_written_out(run):
    top = "import configparser\nCONFIG = configparser.ConfigParser()"
    run(script(top, "CONFIG['a'] = {}", "CONFIG.write(sys.stdout)", BY_NAME), "--fix").printed(
        "[a]", "", "None"
    )
