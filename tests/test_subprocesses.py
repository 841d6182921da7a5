"""`spawnsafe run` passes its mode on to the Pythons that the program starts, and runs commands from PATH."""

import json
import os
import site
import sys
import venv
from pathlib import Path

import pytest

import spawnsafe

HOME = Path(spawnsafe.__file__).parent.parent
RANK = """
    SCALE = 1
    def show(get): print(get() * SCALE, mp.get_start_method())
    if __name__ == "__main__":
        SCALE = 10
        (worker := mp.Process(target=show, args=(lambda: 2,))).start()
        worker.join()
"""
LAUNCHER = """
    import subprocess
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ.copy()))
"""


@pytest.fixture
def bare_python(tmp_path):
    """A Python that has no packages, and no `spawnsafe.pth`."""
    venv.create(tmp_path / "bare", symlinks=True)
    return str(tmp_path / "bare" / "bin" / "python")


def test_a_subprocess_is_repaired_with_the_same_options(run, afresh):
    command = sys.executable, run.write(RANK, "rank.py")
    run(LAUNCHER, "--fix", "--report=found.jsonl", args=command, method=afresh).printed(f"20 {afresh}")
    rows = map(json.loads, (run.folder / "found.jsonl").read_text().splitlines())
    assert {"args[0]", "SCALE"} <= {row["path"] for row in rows}


def test_a_subprocess_of_a_subprocess_is_explained(run):
    command = sys.executable, "program.py", sys.executable, run.write(RANK, "rank.py")
    run(LAUNCHER, args=command).stopped("args[0]")


@pytest.mark.posix
@pytest.mark.unmeasured
def test_without_the_pth_file_the_users_sitecustomize_runs_too(run, bare_python, monkeypatch):
    (folder := run.folder / "custom").mkdir()
    (folder / "sitecustomize.py").write_text("import sys; sys.calls = getattr(sys, 'calls', 0) + 1")
    rank = (
        RANK + "        print(sys.calls, sys.modules['sitecustomize'].__file__, 'on_path' in str(sys.path))"
    )
    path = [folder, HOME, *filter(os.path.isabs, sys.path), *site.getsitepackages()]
    monkeypatch.setattr(sys, "executable", bare_python)
    command = bare_python, run.write(rank, "rank.py")
    outcome = run(LAUNCHER, "--fix", args=command, env={"PYTHONPATH": os.pathsep.join(map(str, path))})
    outcome.printed("20 spawn", f"1 {folder / 'sitecustomize.py'} False")


@pytest.mark.posix
@pytest.mark.unmeasured
def test_a_python_without_spawnsafe_is_unharmed(run, bare_python):
    command = bare_python, "-c", "import multiprocessing, sys; print(sys.path, 'spawnsafe' in sys.modules)"
    plain = run.plainly(LAUNCHER, *command).out.strip()
    # As `run` sets it where it has no .pth file.
    path = os.pathsep.join(filter(None, [str(HOME / "spawnsafe" / "on_path"), os.getenv("PYTHONPATH")]))
    run(LAUNCHER, "--fix", args=command, env={"PYTHONPATH": path}).printed(plain).quietly()


def on_path(run, text):
    """Writes the command `mytool`, and a folder of that name. Returns the environment that finds it."""
    (run.folder / "mytool").mkdir()
    (run.folder / "bin").mkdir()
    (tool := run.folder / "bin" / "mytool").write_text(text)
    tool.chmod(0o755)
    return {"PATH": f"{tool.parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.posix
def test_a_console_scripts_package_counts_as_the_program(run):
    run.library(
        "mytool_cli",
        """
        SCALE = 1
        def show(): print(SCALE, sys.argv[1:])
        def main():
            global SCALE
            SCALE = 10
            (worker := mp.Process(target=show)).start()
            worker.join()
            return 3
        """,
    )
    script = "import sys\nfrom mytool_cli import main\nif __name__ == '__main__':\n    sys.exit(main())"
    env = on_path(run, f"#!{sys.executable}\n{script}")
    outcome = run.python("-m", "spawnsafe", "run", "--fix", "--start-method=spawn", "mytool", "-h", env=env)
    assert (outcome.code, outcome.out) == (3, "10 ['-h']\n"), outcome.err


@pytest.mark.posix
def test_a_command_may_be_a_shell_script(run):
    env = on_path(run, f"#!/bin/sh\nexec '{sys.executable}' {run.write(RANK)}")
    run.python("-m", "spawnsafe", "run", "--fix", "--start-method=spawn", "mytool", env=env).printed(
        "20 spawn"
    )


@pytest.mark.posix
def test_a_command_of_another_python_is_pointed_out(run, bare_python):
    env = on_path(run, f"#!{bare_python}\nprint('ran')")
    run.python("-m", "spawnsafe", "run", "mytool", env=env).printed("ran").said(
        "only if spawnsafe is installed"
    )
