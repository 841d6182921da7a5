"""`spawnsafe.in_every_worker`, and the note that offers it."""

import re
import sys
from pathlib import Path

import pytest

from ..tools import script

pytestmark = pytest.mark.usefixtures("depot")

TOP = "import depot\ndef note(text): depot.calls.append(text)"


def uninstalled(run, guard, result="depot.calls", top=TOP, launch="print(in_pool())", method="spawn"):
    return run.plainly(script(top, f"mp.set_start_method({method!r})\n{guard}", result, launch))


def test_it_calls_the_function_now_and_returns_its_result(run):
    run.plainly("\nprint(spawnsafe.in_every_worker(int, '11', base=2))").printed("3")


def test_it_needs_no_install_and_calls_once(run, method):
    uninstalled(run, "spawnsafe.in_every_worker(depot.start)", method=method).printed("['start']")


def test_calls_keep_their_order(run):
    guard = "for text in 'bab': spawnsafe.in_every_worker(note, text=text)"
    uninstalled(run, guard).printed("['b', 'a', 'b']").quietly()


def test_it_reaches_grandchildren(run, afresh):
    launch = "(child := mp.Process(target=in_process)).start(); child.join()"
    uninstalled(run, "spawnsafe.in_every_worker(note, 'a')", launch=launch, method=afresh).printed("['a']")


def test_a_call_at_the_top_level_is_made_once(run, afresh):
    top = f"{TOP}\nspawnsafe.in_every_worker(note, 'top')"
    outcome = uninstalled(run, "spawnsafe.in_every_worker(note, 'guard')", top=top, method=afresh)
    outcome.printed("['top', 'guard']")


def test_it_runs_after_inheritance(run):
    top = "import depot\nRATE = 1\ndef note(): depot.start(); print(RATE)"
    run(script(top, "RATE = 2; spawnsafe.in_every_worker(note)", "0"), "--fix").printed("2", "2", "0")


def test_it_runs_before_the_payload_loads(run):
    top = f"{TOP}\nclass Job:\n    def __reduce__(self): return note, ('load',)\ndef take(job): show()"
    launch = "(child := mp.Process(target=take, args=(Job(),))).start(); child.join()"
    outcome = uninstalled(run, "spawnsafe.in_every_worker(note, 'call')", top=top, launch=launch)
    outcome.printed("['call', 'load']")


@pytest.mark.parametrize(
    "call", ["in_pool", "lambda: ProcessPoolExecutor(1).submit(work).result()"], ids=["pool", "executor"]
)
def test_an_error_in_it_reaches_the_caller(run, call):
    run.write("../../../programs/waiting.py", "waiting.py")
    top = """
        from concurrent.futures import ProcessPoolExecutor
        from waiting import outcome
        def connect():
            if mp.current_process().name != "MainProcess":
                raise LookupError("no licence" + " left")
    """
    launch = f"outcome({call}, 'LookupError', 'no licence left')"
    outcome = uninstalled(run, "spawnsafe.in_every_worker(connect)", "0", top, launch)
    assert re.fullmatch(r"LookupError|TransferError|BrokenProcessPool", outcome.out.strip()), outcome.out


def test_the_manuals_example(run):
    page = (Path(__file__).parents[3] / "docs" / "settings.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    run.plainly("\n" + example).printed(*re.findall(r"# prints (.*)", example))


PLUGINS = """
_known = {}
def enrol(name):
    _known[name] = name.upper()
    threading.Thread(target=int).start()
def make(name):
    return _known[name]
"""
with_notes = pytest.mark.skipif(sys.version_info < (3, 11), reason="exceptions have no notes")


@with_notes
@pytest.mark.parametrize("flags", [(), ("--fix",)], ids=["explain", "fix"])
def test_an_error_in_a_library_that_the_parent_set_up_offers_it(run, flags):
    run.library("plugins", PLUGINS)
    outcome = run(script("import plugins", "plugins.enrol('a')", "plugins.make('a')"), *flags)
    outcome.stopped("KeyError: 'a'", "it failed in plugins", "spawnsafe.in_every_worker(")


@with_notes
@pytest.mark.needs("omegaconf")
def test_the_note_names_the_call_for_a_library_in_the_table(run):
    guard = "OmegaConf.register_new_resolver('one', lambda: 1)"
    outcome = run(script("from omegaconf import OmegaConf", guard, "OmegaConf.create({'a': '${one:}'}).a"))
    outcome.stopped("it failed in omegaconf", "register_new_resolver")


def test_no_note_on_an_error_that_the_parent_would_have_too(run):
    run.library("plugins", PLUGINS)
    outcome = run(script("import plugins", "plugins.__name__", "plugins.make('a')"))
    assert "KeyError" in outcome.err and "spawnsafe:" not in outcome.err
