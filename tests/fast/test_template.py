"""Workers forked from the template behave as spawned ones do."""

import os
import shutil
import signal
import subprocess

import pytest

from spawnsafe.fast.template import exit_handlers


@pytest.mark.unmeasured
@pytest.mark.linux
def test_a_templates_worker_is_like_a_spawned_one(run):
    run.library("heavy", "\nimport random\nIMPORTER, DICE = os.getpid(), random.Random()")
    run("like_spawned.py", "--fast").printed(
        "at exit", "(True, True, 'spawn') b b b True True flushed at exit"
    ).quietly()


@pytest.mark.linux
@pytest.mark.parametrize(
    ("package", "change", "why"),
    [
        ("LEVEL = os.environ.get('LEVEL')", "os.environ['LEVEL'] = str(step)", "LEVEL has changed"),
        ("pass", "os.environ['OMP_NUM_THREADS'] = str(step)", "OMP_NUM_THREADS has changed"),
        ("pass", "os.umask(step)", "limits"),
    ],
)
def test_it_falls_back_to_spawn_and_says_why_once(run, package, change, why):
    run.library("heavy", f"\nIMPORTER = os.getpid()\n{package}")
    outcome = run(
        f"""
        import heavy
        def work(step):
            step > 1 and print(heavy.IMPORTER == os.getpid())
        if __name__ == "__main__":
            for step in (1, 2, 3):
                {change}
                (worker := mp.Process(target=work, args=(step,))).start()
                worker.join()
        """,
        "--fast",
    ).printed("True", "True")
    assert outcome.err.count("spawnsafe:") == 1 and why in outcome.err


@pytest.mark.linux
@pytest.mark.needs("torch")
def test_each_worker_has_its_own_random_state(run):
    run(
        """
        import numpy.random, torch
        def draw(_):
            return numpy.random.rand(), torch.rand(1).item()
        if __name__ == "__main__":
            with mp.Pool(1, maxtasksperchild=1) as pool:
                print([len(set(each)) for each in zip(*pool.map(draw, range(3), chunksize=1))])
        """,
        "--fast",
    ).printed("[3, 3]").quietly()


@pytest.mark.unmeasured
@pytest.mark.linux
@pytest.mark.parametrize(
    ("leftover", "check"),
    [
        (
            "type('Farewell', (), {'__del__': lambda self, open=open: open('out', 'w').write('data')})()",
            "open('out')",
        ),
        ("writer(os.open('out', os.O_WRONLY | os.O_CREAT)); next(kept)", "open('out')"),
        (
            "ctypes.CDLL(None); os.dup2(os.open('out', os.O_WRONLY | os.O_CREAT), 1); kept.printf(b'data')",
            "open('out')",
        ),
    ],
)
def test_a_worker_finishes_what_a_spawned_one_would(run, leftover, check):
    run.library("heavy", "\nIMPORTER = os.getpid()")
    run(
        f"""
        import ctypes, heavy
        def writer(file, write=os.write):
            try:
                yield
            finally:
                write(file, b"data")
        def work():
            global kept
            kept = {leftover}
            sys.exit(3 + (heavy.IMPORTER == os.getpid()))
        if __name__ == "__main__":
            (worker := mp.Process(target=work)).start()
            worker.join()
            print(worker.exitcode, {check}.read())
        """,
        "--fast",
    ).printed("3 data")


@pytest.mark.unmeasured
@pytest.mark.linux
def test_a_preloaded_packages_object_is_finalized(run):
    run.library(
        "heavy",
        """
        class Log(list):
            def __del__(self, write=os.write):
                write(1, b"".join(self))
        IMPORTER, LOG = os.getpid(), Log()
        """,
    )
    run(
        """
        import heavy
        def work():
            heavy.LOG.append(b"%r" % (heavy.IMPORTER != os.getpid()))
        if __name__ == "__main__":
            mp.Process(target=work).start()
        """,
        "--fast",
    ).printed("True")


@pytest.mark.unmeasured
@pytest.mark.linux
def test_exit_handlers_from_the_interpreters_start_run(run):
    run.library("heavy", "\nIMPORTER = os.getpid()")
    hook = "import atexit, os; atexit.register(lambda: os.mkdir(f'ended {os.getpid()}'))"
    (run.site_packages / "sitecustomize.py").write_text(hook)  # runs when .pth files do
    run(
        """
        import heavy
        def work():
            sys.exit(heavy.IMPORTER == os.getpid())
        if __name__ == "__main__":
            (worker := mp.Process(target=work)).start()
            worker.join()
            print(worker.exitcode, os.path.exists(f"ended {worker.pid}"))
        """,
        "--fast",
    ).printed("0 True")


@pytest.mark.linux
def test_a_script_that_exits_in_the_worker_keeps_its_code(run):
    run.library("heavy", "")
    run(
        """
        import heavy
        if __name__ != "__main__":
            sys.exit(5)
        (worker := mp.Process(target=int)).start()
        worker.join()
        print(worker.exitcode)
        """,
        "--fast",
    ).printed("5")


@pytest.mark.linux
def test_a_watchdog_sees_its_parent_and_then_its_death(run):
    run.library("heavy", "\nfrom os import getppid\nIMPORTER = os.getpid()")
    script = run.write("""
        import heavy
        def watch(parent):
            print(heavy.IMPORTER != os.getpid(), os.getppid() == heavy.getppid() == parent)
            while os.getppid() == parent:
                time.sleep(0.01)
            print("orphaned")
        if __name__ == "__main__":
            mp.get_context("spawn").Process(target=watch, args=(os.getpid(),)).start()
    """)
    parent = run.start("-m", "spawnsafe", "run", "--fast", script)
    first = parent.stdout.readline()
    parent.send_signal(signal.SIGKILL)
    assert first + parent.communicate(timeout=20)[0] == "True True\norphaned\n"


@pytest.mark.linux
def test_only_its_parent_can_reach_the_template_however_long_tmpdir_is(run):
    run.library("heavy", "\nIMPORTER = os.getpid()")
    (temporary := run.folder / ("long" * 40)).mkdir()
    run("template_socket.py", "--fast", env={"TMPDIR": str(temporary)}).printed(
        "listening sockets: 1", "abstract: False", "names on disk: 0", "open to others: False"
    ).quietly()


@pytest.mark.linux
@pytest.mark.skipif(hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < 2, reason="one CPU")
@pytest.mark.parametrize(
    ("change", "printed"), [("", "True None"), ("os.environ['LEVEL'] = 'late'", "False late")]
)
def test_it_imports_while_the_parent_does_and_is_dropped_if_that_was_too_early(run, change, printed):
    run.site_packages.mkdir()
    for number in range(20):
        run.write("", run.site_packages / "heavy" / f"part{number}.py")
    source = """
        IMPORTER, LEVEL = os.getpid(), os.environ.get("LEVEL")
        print("imported")
        os.makedirs(f"importers/{IMPORTER}")
        while len(os.listdir("importers")) < 2:
            time.sleep(0.01)
    """
    run.write(source, run.site_packages / "heavy" / "__init__.py")
    run(
        f"""
        import heavy
        def work(early):
            print(str(heavy.IMPORTER) in early, heavy.LEVEL)
        if __name__ == "__main__":
            {change}
            mp.Process(target=work, args=(os.listdir("importers"),)).start()
        """,
        "--fast",
    ).printed("imported", "imported", printed).quietly()


@pytest.mark.linux
@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
@pytest.mark.parametrize(
    ("source", "flags", "has_any"),
    [
        ("void f(void) {}", [], False),
        ("int atexit(void (*)(void)); void f(void) { atexit(f); }", [], True),
        ("__attribute__((destructor)) void f(void) {}", [], True),
        ("void f(void) {}", ["-Wl,-fini=f"], True),
    ],
)
def test_a_librarys_file_says_whether_it_has_exit_handlers(tmp_path, source, flags, has_any):
    command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", library := str(tmp_path / "library.so")]
    subprocess.run(command, input=source, text=True, check=True, timeout=60)
    assert exit_handlers.may_have_any(library) == has_any
