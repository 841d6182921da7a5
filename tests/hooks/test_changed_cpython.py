"""On a Python that has renamed a private name, a healthy program still runs."""

import concurrent
import multiprocessing
import re
import subprocess
from pathlib import Path

import pytest

PRIVATE_NAMES = [
    *("_quick_put", "_quick_get", "_inqueue", "_outqueue", "_cache"),
    *("_repopulate_pool", "_maintain_pool", "_help_stuff_finish"),
    *("_rlock", "_wlock", "_feed", "_semlock", "_recv_bytes", "_send_bytes"),
    *("_extra_reducers", "_popen", "_args"),
    *("_CallItem", "pending_work_items"),
]
RESULT = ["the copy", "2", "0", "[3, 4]", "5"]


def copy_with_a_new_name(name, folder):
    """Copies `multiprocessing` and `concurrent` into the folder, with `name` renamed throughout."""
    renamed = 0
    for package in (multiprocessing, concurrent):
        original = Path(package.__file__).parent
        for path in original.rglob("*.py"):
            source, count = re.subn(rf"\b{name}\b", f"{name}_renamed", path.read_text(encoding="utf-8"))
            target = folder / path.relative_to(original.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(source, encoding="utf-8")
            renamed += count
    assert renamed, f"this Python has no {name}"


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_a_healthy_program_survives_a_renamed_private_name(run, name):
    copy_with_a_new_name(name, run.site_packages)
    try:
        outcome = run("healthy.py", "--fix", timeout=30).printed(*RESULT)
    except (AssertionError, subprocess.TimeoutExpired):
        run.plainly("healthy.py").printed(*RESULT)  # if this fails too, the copy is at fault
        raise
    notes = [line for line in outcome.err.splitlines() if "spawnsafe:" in line]
    assert len(notes) <= 1 and "Traceback" not in outcome.err, outcome.err
    for note in notes:
        assert name in note and re.search("left as (it is|they are)", note), note


def test_a_missing_private_name_costs_only_its_route(run):
    outcome = run.plainly("""
        import multiprocessing.pool
        del mp.pool.Pool._help_stuff_finish
        spawnsafe.install(); spawnsafe.uninstall(); spawnsafe.install()
        mp.Pipe()[0].send([threading.Lock()])
    """).stopped("item[0]")
    assert outcome.err.count("this Python has no multiprocessing.pool.Pool._help_stuff_finish") == 1
