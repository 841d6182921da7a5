"""A worker that is asked for by name keeps what its code writes, and not what only has the same name."""

import pytest

from .tools import script

BY_NAME = "print(in_pool(mp.get_context('spawn')))"
TOP = """
import argparse
CONFIG, ARGS = {"rate": 1}, argparse.Namespace(rate=1)
class Settings: rate = 1
class Trainer:
    def __init__(self, settings): self.rate = settings.rate
    def decay(self): self.rate *= 1; return self.rate
class Lazy:
    rate = 1
    @property
    def next(self): self.rate += 1; return self.rate
OWN, FIRST, LAZY = Settings(), Trainer(Settings), Lazy()
"""
GUARD = "CONFIG['rate'] = ARGS.rate = Settings.rate = OWN.rate = FIRST.rate = LAZY.rate = 5"

ELSEWHERE = {
    "a new dict": "out = {}; out['rate'] = dict(CONFIG)['rate']; return out['rate']",
    "a copy": "copy = dict(CONFIG); copy['rate'] *= 1; return copy['rate']",
    "a dict never handed on": "for g in [{}]: g['rate'] = CONFIG.get('rate')\n    return g['rate']",
    "an item, not the attribute": "for g in [{}]: g['rate'] = [ARGS][0].rate\n    return g['rate']",
    "another class's instance": "return Trainer(OWN).decay()",
    "another instance": "return Trainer(Settings).decay() and FIRST.rate",
    "another class": "return Trainer(Settings).decay()",
}
THERE = {
    "an alias": "alias = CONFIG; alias['rate'] += 1; return CONFIG['rate']",
    "a property": "return LAZY.next",
    "an argument": "return bump(CONFIG)",
    "a loop's variable": "for each in [ARGS]: each.rate += 1\n    return ARGS.rate",
}


def program(body, launch=BY_NAME):
    top = f"{TOP}\ndef bump(config): config['rate'] += 1; return config['rate']\ndef read():\n    {body}"
    return script(top, GUARD, "read()", launch)


@pytest.mark.parametrize("name", ELSEWHERE)
def test_a_write_to_something_else_does_not_count(run, name):
    run(program(ELSEWHERE[name]), "--fix").printed("5")


@pytest.mark.parametrize("name", ["a new dict", "another class's instance"])
def test_nor_does_it_keep_explain_mode_from_warning(run, name):
    run(program(ELSEWHERE[name], "print(in_pool())")).printed("1").said("the worker's code reads it")


@pytest.mark.parametrize("name", THERE)
def test_a_write_through_a_variable_does(run, name):
    run(program(THERE[name]), "--fix").printed("2")


def test_nor_does_a_variable_of_another_module_or_of_a_closure(run):
    run.write("\ndef choose():\n    global DEVICE\n    DEVICE = 'other'", "other.py")
    top = """
        import other
        DEVICE = 'cpu'
        def counter(DEVICE=0):
            def count():
                nonlocal DEVICE
                DEVICE += 1
            return count
    """
    source = script(top, "DEVICE = 'gpu'", "other.choose() or counter()() or DEVICE", BY_NAME)
    run(source, "--fix").printed("gpu")


def test_an_argument_that_is_also_a_global_keeps_the_parents_values(run):
    top = """
        class Job:
            def __init__(self): self.epoch = 0
            def run(self): self.epoch += 1; print(self.epoch, JOB is self)
        JOB = Job()
    """
    launch = "(worker := mp.get_context('spawn').Process(target=JOB.run)).start(); worker.join()"
    run(script(top, "JOB.epoch = 5", "0", launch), "--fix").printed("6 True")


SET_UP = "import signal\ndef prepare(): signal.signal(signal.SIGTERM, signal.SIG_DFL)\n"


@pytest.mark.parametrize(
    ("top", "guard", "result"),
    [
        (
            "CONFIG = {'on': False}\ndef step(d):\n    if not d['on']: prepare(); d['on'] = True",
            "CONFIG['on'] = True",
            "step({'on': False}) or CONFIG['on']",
        ),
        (
            "CONFIG, READY = {'on': False}, False\ndef step():\n    global READY\n    if not READY:\n"
            "        prepare(); READY = True\n        for each in [{}]: each['on'] = 0",
            "step(); CONFIG['on'] = True",
            "step() or CONFIG['on']",
        ),
    ],
    ids=["flag", "what a flag guards"],
)
def test_a_namesake_is_no_part_of_a_set_up(run, top, guard, result):
    run(script(SET_UP + top, guard, result), "--fix").printed("True")


SWITCH = (
    SET_UP + "DRY = False\ndef step():\n    global DRY\n    if not DRY:\n        {}\n        return 'ran'"
)


def test_a_switch_that_the_parent_sets_and_the_worker_only_may_is_inherited(run):
    run(script(SWITCH.format("if prepare(): DRY = True"), "DRY = True", "step()"), "--fix").printed("None")


@pytest.mark.parametrize("guard", ["step()", "prepare(); DRY = True"])
def test_one_that_the_parent_has_got_by_doing_the_step_is_not(run, guard):
    unused = "\ndef choose(value):\n    global DRY\n    DRY = value"
    source = script(SWITCH.format("if not prepare(): DRY = True") + unused, guard, "step()")
    run(source, "--fix").printed("ran").quietly()


def test_a_run_once_flag_that_the_parent_sets_by_hand_is_reported(run):
    source = script(SWITCH.format("prepare(); DRY = True"), "DRY = bool(1)", "step()")
    run(source, "--fix").printed("ran").said("1. DRY ", run.place_of("DRY = bool(1)"), "keeps its own")


COUNTER = "class Counter:\n    n = 0\n    def add(self, *_): self.n += 1\n"
BUMP = "def bump(d): d['n'] += 1\n"
ROUTES = {
    "get": (BUMP + "S = {'a': {'n': 0}}", "bump(S.get('a'))", "S['a']['n']"),
    "values": (BUMP + "S = {'a': {'n': 0}}", "list(map(bump, S.values()))", "S['a']['n']"),
    "an alias that is read first": (BUMP + "S = {'n': 0}", "c = S; c['n']; bump(c)", "S['n']"),
    "a shallow copy": ("S = {'log': []}", "S.copy()['log'].append(1)", "len(S['log'])"),
    "a default for an argument": (
        "S = {'n': 0}\ndef bump(d=None):\n    d = d or {}\n    d['n'] += 1",
        "bump(S)",
        "S['n']",
    ),
    "a second key": (BUMP + "S = dict.fromkeys('ab', {'n': 0})", "bump(S['b'])", "S['a']['n']"),
    "a bound method": (COUNTER + "C = Counter(); add = C.add", "add()", "C.n"),
    "a callback": (COUNTER + "C = Counter()", "list(map(C.add, [1]))", "C.n"),
    "a part's owner": (
        COUNTER + "C = Counter(); C.part = Counter(); C.part.owner = C",
        "(lambda part: part.owner.add())(C.part)",
        "C.n",
    ),
    "an instance's class": (COUNTER + "C = Counter()", "type(C).n += 1", "C.n"),
    "a wrapper": (
        "def make():\n    def inner(): inner.n += 1\n    inner.n = 0\n    return inner\nf = make()",
        "f()",
        "f.n",
    ),
    "a metaclass": (
        "class Meta(type):\n    def __call__(cls): cls.n += 1\nclass A(metaclass=Meta): n = 0",
        "A()",
        "A.n",
    ),
}


@pytest.mark.parametrize("name", ROUTES)
def test_a_write_counts_by_any_route(run, name):
    top, write, read = ROUTES[name]
    source = script(f"{top}\ndef write(): {write}", "write()", f"write() or {read}", BY_NAME)
    run(source, "--fix").printed("1")
