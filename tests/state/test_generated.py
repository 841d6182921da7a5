"""Differential tests against plain fork. TEST_PROGRAMS=300 runs that many seeds of each."""

import os
import shutil

import pytest

from .generators import agreeing, differing
from .generators.assembly import ROUTES

pytestmark = pytest.mark.posix  # the reference is fork

SEEDS = range(int(os.environ.get("TEST_PROGRAMS", len(ROUTES))))


@pytest.fixture
def execute(run, tmp_path):
    """Runs a generated program: plainly, or under `spawnsafe run` if there are flags, even none."""

    def execute(files, method, flags=None):
        for name, source in files.items():
            if not (path := tmp_path / name).exists():
                path.parent.mkdir(exist_ok=True)
                path.write_text(source, encoding="utf-8")
        shutil.rmtree(tmp_path / "scratch", ignore_errors=True)
        (tmp_path / "scratch").mkdir()
        command = () if flags is None else ("-m", "spawnsafe", "run", *flags)
        return run.python(*command, "program.py", method)

    return execute


def lines_of(outcome):
    assert outcome.code == 0, outcome.err
    return outcome.out.splitlines()


def differences(outcome, expected):
    """The lines that only one of the two has. Each names its piece."""
    lines = lines_of(outcome)
    return [f"got    {line}" for line in lines if line not in expected or lines.count(line) > 1] + [
        f"wanted {line}" for line in expected if line not in lines
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_fix_mode_gives_the_result_of_fork(execute, seed):
    files, may_stop = differing.compose(seed)
    expected = lines_of(execute(files, "fork"))
    assert not [line for line in expected if "raises" in line and "deleted" not in line]
    for method in ("spawn", "forkserver"):
        outcome = execute(files, method, ["--fix", *os.environ.get("TEST_FLAGS", "").split()])
        if may_stop and outcome.code != 0:
            outcome.stopped()
        else:
            wrong = differences(outcome, expected)
            assert not wrong, "\n".join([method, *wrong])


@pytest.mark.parametrize("seed", range(2))
def test_plain_spawn_gets_every_piece_wrong(execute, seed):
    files, _ = differing.compose(seed)
    assert set(lines_of(execute(files, "fork"))).isdisjoint(lines_of(execute(files, "spawn")))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_mode_changes_a_program_on_which_fork_and_spawn_agree(execute, seed):
    files, method = agreeing.compose(seed), ("spawn", "spawn", "forkserver")[seed % 3]
    expected = lines_of(execute(files, "fork"))
    assert not [line for line in expected if "raises" in line]
    assert lines_of(execute(files, "spawn")) == expected
    for flags in ([], ["--fix"], ["--fix", "--fast"]):
        outcome = execute(files, method, flags)
        wrong = differences(outcome, expected)
        assert not wrong, "\n".join([f"{method} {flags}", *wrong])
