"""`spawnsafe run` runs a program as plain Python does."""

import signal
import sys
from pathlib import Path

import pytest

PROBE = (Path(__file__).parent / "programs" / "probe.py").read_text(encoding="utf-8")
ENDINGS = [
    "pass",
    "sys.exit(7)",
    "sys.exit('message')",
    "1 / 0",
    "raise KeyboardInterrupt",
    "sys.excepthook = lambda *info: print(info[0], info[2].tb_frame.f_code.co_filename); [][0]",
]


def both_ways(run, *command, flags=()):
    plain = run.python(*flags, *command)
    assert run.python(*flags, "-m", "spawnsafe", "run", *command) == plain
    return plain


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_runs_as_under_plain_python(run, ending):
    (run.folder / "probe.py").write_text(PROBE)
    assert "at exit" in both_ways(run, "probe.py", ending, "--fix", "-h").out


@pytest.mark.parametrize("command", [["-m", "package.probe"], ["-m", "package"], ["package"]])
def test_a_module_runs_as_under_plain_python(run, command):
    (run.folder / "package").mkdir()
    (run.folder / "package/__init__.py").write_text("import sys; print(sys.argv)")
    (run.folder / "package/probe.py").write_text(PROBE)
    (run.folder / "package/__main__.py").write_text(PROBE.replace("target=describe", "target=print"))
    assert both_ways(run, *command, "sys.exit(3)").code == 3


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbfprint('caf\xc3\xa9')\r\nprint(2)\r\n",
        b"# -*- coding: latin-1 -*-\nprint('caf\xe9')",
        b"print(1\n",
        b"",
    ],
)
def test_scripts_as_people_save_them(run, source):
    (folder := run.folder / "mes données").mkdir()
    (folder / "é t.py").write_bytes(source)
    assert both_ways(run, "mes données/é t.py").code == (source == b"print(1\n")


interpreter_flags = pytest.mark.parametrize("flags", [["-I"], ["-O"], ["-W", "error"]])
not_on_wine = pytest.mark.skipif(sys.platform == "win32", reason="-I hides the PYTHONPATH that Wine needs")


@not_on_wine
@interpreter_flags
def test_interpreter_flags_act_as_under_plain_python(run, flags):
    (run.folder / "probe.py").write_text(PROBE)
    both_ways(run, "probe.py", "pass", flags=flags)


@not_on_wine
@interpreter_flags
def test_repairs_work_under_interpreter_flags(run, flags):
    script = run.write("""
        if __name__ == "__main__":
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.map(lambda n: n + 1, [1]))
    """)
    run.python(*flags, "-m", "spawnsafe", "run", "--fix", "--fast", script).printed("[2]").said("lambda")


@pytest.mark.posix
def test_ctrl_c(run):
    # Short sleeps, as Python misses a signal that comes just before one begins.
    script = run.write("\nprint('up')\nfor _ in range(600): time.sleep(0.1)")
    process = run.start("-m", "spawnsafe", "run", script)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    error = process.communicate(timeout=20)[1]
    assert process.returncode == -signal.SIGINT and "KeyboardInterrupt" in error and "runner" not in error


@pytest.mark.parametrize("flags", [(), ("--fix",), ("--fast",)])
def test_globals_are_finalized_in_the_same_good_order(run, flags):
    """Once Python has begun to empty the modules, the last line of `farewell` fails."""
    script = run.write("finalizers.py")
    plain = run.python(script).out
    assert "parent" in plain and run.python("-m", "spawnsafe", "run", *flags, script).out == plain
