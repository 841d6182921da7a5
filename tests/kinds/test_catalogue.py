"""Each culprit of the catalogue: what `check` predicts is what a real worker gets."""

import multiprocessing
import multiprocessing.managers  # which teaches pickle to send dict views, as lists
import re
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest

import spawnsafe
from spawnsafe.kinds import classes, table

from . import catalogue
from .catalogue import CULPRITS, LEFT, REFUSED, Box

pytestmark = [pytest.mark.filterwarnings("ignore")]
every_culprit = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.needs(*filter(None, [c.needs]))) for name, c in CULPRITS.items()],
)


def start(name, box):
    ours, theirs = multiprocessing.Pipe()
    worker = catalogue.SPAWN.Process(target=catalogue.report, args=(name, box, theirs))
    with ours:
        with theirs:
            worker.start()
        try:
            return ours.recv()
        finally:
            worker.join()


@every_culprit
def test_check_names_the_kind_and_the_outcome(name, tmp_path, monkeypatch):
    monkeypatch.delitem(ForkingPickler._extra_reducers, type({}.items()))
    report = spawnsafe.check(Box(CULPRITS[name].make(tmp_path)))
    first = report.findings[0]
    assert (first.kind, first.outcome) == (CULPRITS[name].kind, CULPRITS[name].outcome), report
    assert first.path.startswith("obj.thing") and first.location and first.reason and first.advice
    assert len(report.findings) == 1 or name == "single_dispatch", report


@every_culprit
def test_fix_mode_does_what_was_predicted(name, tmp_path, stops):
    box = Box(CULPRITS[name].make(tmp_path))
    with spawnsafe.install(fix=True):
        if CULPRITS[name].outcome == REFUSED:
            with pytest.raises(Exception, match=r"args\[1\].thing"):
                start(name, box)
        else:
            assert start(name, box) == CULPRITS[name].outcome
    assert bool(stops()) == (CULPRITS[name].outcome == LEFT)


@pytest.mark.parametrize(
    "name", ["held_lock", "thread_event", "zip_writer", "started_generator", "compressor"]
)
def test_what_was_plainly_meant_to_be_used_is_refused(name, tmp_path):
    with spawnsafe.install(fix=True), pytest.raises(TypeError, match=r"(?s)^cannot pickle.*args\[1\]"):
        start(name, CULPRITS[name].make(tmp_path))


def test_the_manual_lists_every_kind_with_its_outcomes():
    manual = (Path(__file__).parents[2] / "docs" / "kinds.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `([^`]+)` \|[^|]*\| ([^|]*) \|", manual, re.MULTILINE))
    kinds = [*table.KINDS, classes.FAULTY_HOOK]
    assert {kind.name for kind in kinds if kind.fix} <= rows.keys()
    for kind in filter(lambda kind: kind.fix, kinds):
        assert ("carried" if kind.carry else kind.otherwise) in rows[kind.name].lower(), kind.name
    for culprit in CULPRITS.values():
        assert culprit.outcome in rows[culprit.kind].lower(), culprit.kind
