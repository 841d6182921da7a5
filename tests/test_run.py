import json
import signal
import sys

import pytest

PROBE = """
import atexit, multiprocessing, sys, threading, time

def describe():
    main = sys.modules["__main__"]
    print(__name__, __file__, sys.argv, sys.path, __package__, __spec__ and __spec__.name, type(__loader__).__name__)
    print(sorted(vars(main)), main is sys.modules["__mp_main__"], type(__builtins__).__name__, "caf\\xe9")

def outlive():
    threading.main_thread().join()
    import pickle
    print(pickle.loads(pickle.dumps(describe)) is describe)

if __name__ == "__main__":
    describe()
    (child := multiprocessing.get_context("spawn").Process(target=describe)).start()
    child.join()
    atexit.register(print, "at exit")
    threading.Thread(target=outlive).start()
    exec(sys.argv[1])
"""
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


@pytest.mark.skipif(sys.platform == "win32", reason="-I hides the PYTHONPATH that Wine needs")
@pytest.mark.parametrize("flags", [["-I"], ["-O"], ["-W", "error"]])
def test_interpreter_flags(run, flags):
    (run.folder / "probe.py").write_text(PROBE)
    both_ways(run, "probe.py", "pass", flags=flags)
    script = run.write("""
        if __name__ == "__main__":
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.map(lambda n: n + 1, [1]))
    """)
    run.python(*flags, "-m", "spawnsafe", "run", "--fix", "--fast", script).printed("[2]").said("lambda")


@pytest.mark.posix
def test_ctrl_c(run):
    process = run.start("-m", "spawnsafe", "run", run.write("\nprint('up'); time.sleep(60)"))
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    error = process.communicate(timeout=20)[1]
    assert process.returncode == -signal.SIGINT and "KeyboardInterrupt" in error and "runner" not in error


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["go"],
        ["run"],
        ["run", "no.py"],
        ["run", "-m", "no.such"],
        ["run", "--what", "x"],
        ["run", "--report"],
        ["run", "--start-method=x", "x"],
    ],
)
def test_a_mistake_gets_one_line(run, words):
    outcome = run.python("-m", "spawnsafe", *words).stopped()
    assert len(outcome.err.splitlines()) == 1


def test_the_program_may_still_choose_its_start_method(run, method):
    run("\nmp.set_start_method('spawn'); print(mp.get_start_method())", method=method).printed("spawn")
    run("\nprint(mp.get_start_method())", method=method).printed(method)


def test_the_report_file_has_the_findings_of_every_process(run):
    (run.folder / "report.jsonl").write_text("from an earlier run")
    source = """
        def fail(item):
            try:
                mp.Pipe()[0].send(item or {"child": threading.Lock()})
            except TypeError:
                os.chdir("..")
        if __name__ == "__main__":
            fail({"parent": threading.Lock()})
            (child := mp.Process(target=fail, args=(None,))).start()
            child.join()
    """
    run(source, "--report", "report.jsonl").printed()
    rows = [json.loads(line) for line in (run.folder / "report.jsonl").read_text().splitlines()]
    assert [row["path"] for row in rows] == ["item['parent']", "item['child']"] and rows[0]["pid"] != rows[1][
        "pid"
    ]


def test_a_dying_thread_gets_a_note_with_types_and_no_values(run):
    outcome = run("""
        def batch(answers, position):
            return answers[position]
        threading.Thread(target=batch, args=({"se" + "cret": 1}, 0), name="batcher").start()
    """).said("KeyError", "thread 'batcher'", "no transfer", "answers: dict, position: int")
    assert "secret" not in outcome.err


@pytest.mark.parametrize("flags", [(), ("--fix",), ("--fast",)])
def test_globals_are_finalized_in_the_same_good_order(run, flags):
    """Once Python has begun to empty the modules, the last line of `farewell` fails."""
    script = run.write("""
        import gzip, psutil
        class Sent:
            def method(self): pass
        def farewell(who):
            try:
                yield
            finally:
                gzip.open and os.write(1, who)
        def work(sent, who):
            global left
            next(left := farewell(who))
        if __name__ == "__main__":
            (worker := mp.get_context("spawn").Process(target=work, args=(Sent(), b"worker "))).start()
            worker.join()
            work(None, b"parent")
    """)
    plain = run.python(script).out
    assert "parent" in plain and run.python("-m", "spawnsafe", "run", *flags, script).out == plain
