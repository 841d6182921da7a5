"""Without a template, interpreters that have imported the packages wait for the next workers."""

import pytest

HEAVY = """
sys.modules.update({f"heavy.part{n}": os for n in range(100)})
IMPORTER, LEVEL = os.getpid(), os.environ.get("LEVEL")
(THREAD := threading.Thread(target=time.sleep, args=(60,), daemon=True)).start()
print("imported", flush=True)
if not any("forkserver import" in word for word in sys.orig_argv):
    os.makedirs(f"imported/{IMPORTER}")
"""
EXPECTED = [
    "False True True None None 3",
    "True True True None changed 3",
    "False True True changed changed 3",
]


def test_a_spare_is_used_unless_it_is_stale(run):
    run.library("heavy", HEAVY)
    lines = [each for line in EXPECTED for each in ("imported", line)]
    run("with_spares.py", "--fix", "--fast", stdin="\n").printed("imported", *lines, "waiting")


@pytest.mark.unmeasured
def test_none_outlives_a_parent_that_is_killed(run):
    run.library("heavy", HEAVY)
    parent = run.start(
        "-m", "spawnsafe", "run", "--fast", "--start-method", "spawn", run.write("with_spares.py")
    )
    assert "waiting\n" in iter(parent.stdout.readline, "")
    parent.kill()
    parent.communicate(timeout=20)  # a spare holds these pipes
