"""Explain mode compares, changes nothing, and warns of what the worker reads."""

import sys

import pytest

from .tools import in_both_modes, place, script

numpy, pandas = pytest.mark.needs("numpy"), pytest.mark.needs("pandas")

# The top level, what the main guard does, and what the worker returns.
HEALTHY = {
    "out of reach": ("BIG = []\ndef other(): return BIG", "BIG.append(threading.Thread())", "True"),
    "same value": ("SIZES = {'a', 'b', 'c'}", "SIZES.add('a')", "bool(SIZES)"),
    "not a number": ("MISSING = [float('nan')]", "", "bool(MISSING)"),
    "only an attribute's name": ("import types", "args = 1", "types.SimpleNamespace(args=True).args"),
    "a cache": (
        "CACHE = {}\ndef get(k):\n    if k not in CACHE:\n        CACHE[k] = True\n    return CACHE[k]",
        "get(1)",
        "get(2)",
    ),
    "an lru_cache": ("import functools\n@functools.lru_cache\ndef get(k): return True", "get(1)", "get(2)"),
    "a cached_property": (
        "import functools\nclass C:\n    @functools.cached_property\n    def ok(self): return True\nIT = C()",
        "IT.ok",
        "IT.ok",
    ),
    "a handle of its own": (
        "import sqlite3\nDB = sqlite3.connect(':memory:')\n"
        "def reconnect():\n    global DB\n    DB = sqlite3.connect(':memory:')",
        "",
        "bool(DB.execute('select 1') or reconnect())",
    ),
    "logging set up on import": (
        "import logging\nlogging.basicConfig(level=20, handlers=[logging.NullHandler()])",
        "",
        "not logging.info('x')",
    ),
}


@in_both_modes
@pytest.mark.parametrize("case", HEALTHY)
def test_no_false_alarm(run, case, flags):
    run(script(*HEALTHY[case]), *flags).printed("True").quietly()


def test_no_warning_of_what_an_initializer_sets(program):
    program("initializer.py").printed("('worker', {'a': 2})").quietly()


def test_no_warning_of_what_the_worker_fills_in_for_itself(run):
    top = """
        class Session:
            owner = None
            def get(self):
                if self.owner is None:
                    self.owner = os.getpid()
                return self.owner
        SESSION = Session()
    """
    run(script(top, "SESSION.get()", "SESSION.get() == os.getpid()")).printed("True").quietly()


def test_each_differing_value_is_named_though_one_line_sets_them_all(run):
    source = script(
        "RATE = SIZE = DEPTH = SAME = 1", "RATE, SIZE, DEPTH = 2, 3, 4", "RATE, SIZE, DEPTH, SAME"
    )
    outcome = run(source).printed("(1, 1, 1, 1)").said(". RATE ", ". SIZE ", ". DEPTH ")
    assert outcome.err.count(place(source, "2, 3, 4")) == 3
    assert ". SAME " not in outcome.err


def test_a_warning_is_given_once_for_many_workers(run):
    source = script("RATE = 1", "RATE = 2", "RATE", "print(in_pool(), in_pool())")
    assert run(source).printed("1 1").err.count("1. RATE ") == 1


def test_a_warning_shows_no_value(run):
    source = script("TOKEN = 'first secret'", "TOKEN = 'second secret'", "len(TOKEN)")
    assert "secret" not in run(source).said("1. TOKEN ").err


def test_a_value_drawn_at_import_is_shown_with_its_definition(run):
    source = script("STARTED = time.time_ns(), os.getpid()", "print(len(STARTED))", "len(STARTED)")
    run(source).printed("2", "2").said("1. STARTED ", place(source, "time_ns"))


def test_the_line_shown_is_the_one_that_sets_it(run):
    guard = "print(CFG['rate'])\nCFG['rate'] = 2\nprint(CFG.get('rate'))"
    source = script("CFG = {'rate': 1}", guard, "CFG['rate']")
    run(source).printed("1", "2", "1").said("1. CFG ", place(source, "= 2"))


INDIRECT = pytest.mark.parametrize(
    ("name", "top", "write", "read"),
    [
        ("ROWS", "ROWS = [{'size': 1}]", "for row in ROWS: row['size'] = 2", "ROWS[0]['size']"),
        ("scale.factor", "def scale(): pass\nscale.factor = 1", "scale.factor = 2", "scale.factor"),
        ("HEAP", "import heapq; HEAP = [5]", "heapq.heappush(HEAP, 2)", "HEAP[0]"),
        (
            "ARGS",
            "import argparse; ARGS = argparse.Namespace()\n"
            "(parser := argparse.ArgumentParser()).add_argument('--size', default=2)",
            "parser.parse_args([], namespace=ARGS)",
            "getattr(ARGS, 'size', 1)",
        ),
        pytest.param(
            "ARRAY",
            "import numpy; ARRAY = numpy.ones(1, int)",
            "numpy.copyto(ARRAY, 2)",
            "ARRAY[0]",
            marks=numpy,
        ),
    ],
    ids=["loop", "function attribute", "heapq", "argparse", "numpy"],
)


@INDIRECT
def test_an_indirect_write_is_shown_with_its_line_or_the_definition(run, name, top, write, read):
    source = script(top, write, read, "print(in_pool())")
    outcome = run(source).said(f"1. {name}")
    assert place(source, write) in outcome.err or place(source, top.split("\n")[0]) in outcome.err, (
        outcome.err
    )


@INDIRECT
def test_fix_mode_carries_an_indirect_write(run, name, top, write, read):
    run(script(top, write, read), "--fix").printed("2")


FRAME = "import pandas\nDATA = pandas.DataFrame({'a': [1, 2], 'b': ['x', 'y']})"
MASKED = "import numpy\nDATA = numpy.ma.array([1, 2], mask=[False, False])"
SUBTLE = [
    pytest.param(FRAME, "DATA.loc[1, 'a'] = 3", id="DataFrame cell", marks=pandas),
    pytest.param(FRAME, "DATA.columns = ['c', 'd']", id="DataFrame columns", marks=pandas),
    pytest.param(MASKED, "DATA[0] = numpy.ma.masked", id="mask", marks=numpy),
    pytest.param(
        "import numpy\nDATA = numpy.zeros(2, 'i4')", "DATA = DATA.view('f4')", id="dtype", marks=numpy
    ),
    pytest.param("DATA = {str(n): n for n in range(100_000)}", "DATA['77777'] = 0", id="large dict"),
]


@pytest.mark.parametrize(("top", "change"), SUBTLE)
def test_a_subtle_difference_is_seen(run, top, change):
    run(script(top, change, "len(DATA) > 0")).printed("True").said("1. DATA")


@pytest.mark.parametrize(
    "top", [pytest.param(FRAME, id="DataFrame", marks=pandas), pytest.param(MASKED, id="mask", marks=numpy)]
)
def test_data_that_the_parent_has_only_read_gets_no_warning(run, top):
    run(script(top, "DATA.max(), repr(DATA)", "len(DATA)")).printed("2").quietly()


@in_both_modes
def test_the_comparison_runs_none_of_the_users_hooks(program, flags):
    program("loud_hooks.py", *flags).printed("2" if flags else "1")


def test_the_comparison_imports_no_library_for_the_parents_values(run):
    guard = "import fractions\nRATIO = fractions.Fraction(1, 3)"
    source = script("RATIO = None", guard, "RATIO, 'fractions' in sys.modules")
    run(source).printed("(None, False)").said("1. RATIO ")


lazy_imports = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs `lazy import`")


@lazy_imports
@in_both_modes
def test_a_lazy_import_is_not_woken(run, flags):
    run.write("\nprint('imported')", "heavy.py")
    run(script("lazy import heavy", "", "1"), *flags).printed("1").quietly()


@lazy_imports
@in_both_modes
def test_a_change_behind_a_lazy_import_is_seen(run, flags):
    run.write("\nLIMIT = 1", "settings.py")
    outcome = run(script("lazy import settings", "settings.LIMIT = 2", "settings.LIMIT"), *flags)
    outcome.printed("2" if flags else "1").said("settings.LIMIT")


@lazy_imports
def test_a_lazy_import_that_only_the_parent_has_woken_gets_no_warning(run):
    run.write("\nLIMIT = 1", "settings.py")
    run(script("lazy import settings", "settings.LIMIT", "settings.LIMIT")).printed("1").quietly()


def test_a_value_that_a_task_has_only_as_a_default_is_reported(run):
    top = "SIZES = {'batch': 1}\ndef task(sizes=SIZES): return sizes['batch']"
    source = script(top, "SIZES['batch'] = 2", "0", "with mp.Pool(1) as pool: print(pool.apply(task))")
    run(source).printed("1").said("1. task ", run.place_of("SIZES['batch'] = 2"))
