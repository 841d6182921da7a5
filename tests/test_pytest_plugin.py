import pytest

TESTS = """
import multiprocessing, threading

def test_worker():
    worker = multiprocessing.Process(target=len, args=([threading.Lock()],))
    worker.start()
    worker.join()
    assert multiprocessing.get_start_method() == "spawn"
"""


@pytest.fixture
def project(pytester):
    pytester.makepyfile(test_workers=TESTS)
    return lambda *options: pytester.runpytest_subprocess(*options, "test_workers.py", timeout=120)


def test_it_is_inert_unless_asked(project):
    assert "spawnsafe:" not in project().stdout.str()


@pytest.mark.parametrize("options", [[], ["-n", "1"]])
def test_it_explains_and_sums_up(project, options):
    result = project(*options, "--spawnsafe-start-method", "spawn", "--spawnsafe")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["spawnsafe: 1 finding", "  args[[]0[]][[]0[]]   _thread.lock*"])


def test_it_repairs(project):
    result = project("--spawnsafe=fix", "--spawnsafe-start-method=spawn")
    result.assert_outcomes(passed=1, warnings=1)
    result.stdout.fnmatch_lines(["spawnsafe: 1 finding"])


def test_pytest_under_run_has_nothing_to_warn_of(run):
    run.write("\ndef test_nothing(): pass", "test_nothing.py")
    outcome = run.python("-m", "spawnsafe", "run", "-m", "pytest", "-W", "error", "test_nothing.py")
    assert outcome.code == 0 and "1 passed" in outcome.out, outcome.out + outcome.err
