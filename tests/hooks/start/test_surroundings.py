"""Starts that fail, or could, for a reason other than pickling."""

import sys

import pytest

NO_FILES = """
    import tempfile
    vars(os).pop("memfd_create", None)
    tempfile.tempdir = os.path.abspath("missing")
    size = 1
    def work():
        print(size)
    if __name__ == "__main__":
        size = 2
        (worker := mp.Process(target=work)).start()
        worker.join()
"""
TERMINAL_UI = """
    class Panel:
        write, flush, fileno = sys.stderr.write, sys.stderr.flush, lambda self: -1
    if __name__ == "__main__":
        sys.stderr = Panel()
        (worker := mp.Process(target=print, args=["started"])).start()
        worker.join()
"""


@pytest.mark.parametrize(("flags", "size"), [((), "1"), (("--fix",), "2")])
def test_a_start_needs_no_temporary_folder(run, flags, size):
    outcome = run(NO_FILES, *flags).printed(size)
    assert "bug in spawnsafe" not in outcome.err


@pytest.mark.posix
def test_a_stderr_with_no_descriptor_is_explained(run):
    advice = "with contextlib.redirect_stderr(sys.__stderr__):"
    run(TERMINAL_UI).stopped("ValueError", "sys.stderr", advice)
    pasted = TERMINAL_UI.replace("(worker :=", f"import contextlib\n        {advice} (worker :=")
    run(pasted).printed("started").quietly()


@pytest.mark.posix
def test_a_stderr_with_no_descriptor_works_in_fix_mode(run, afresh):
    run(TERMINAL_UI, "--fix", method=afresh).printed("started")


@pytest.mark.posix
def test_a_descriptors_number_is_explained(run):
    outcome = run("""
        def work(fd):
            os.write(fd, b"lost")
        if __name__ == "__main__":
            with mp.Pool(1) as pool:
                pool.apply(work, [os.dup2(os.pipe()[1], 200)])
    """)
    outcome.stopped("OSError", "does not inherit descriptors", run.place_of("os.write"))


@pytest.mark.posix
def test_the_advice_for_a_descriptor_works_as_pasted(run):
    run("""
        import multiprocessing.connection
        def work(end):
            os.write(end.fileno(), b"sent\\n")
        if __name__ == "__main__":
            fd = 1
            mp.Process(target=work, args=[multiprocessing.connection.Connection(os.dup(fd))]).start()
    """).printed("sent").quietly()


@pytest.mark.posix
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="Python falls back to a shorter path")
def test_a_temporary_path_that_is_too_long_is_explained(run):
    (folder := run.folder / ("long" * 30)).mkdir()
    source = "\nif __name__ == '__main__': mp.Process(target=int).start()"
    outcome = run(source, method="forkserver", env={"TMPDIR": str(folder)})
    outcome.stopped("AF_UNIX path too long", "set TMPDIR to a shorter path")


def test_a_start_goes_on_when_no_descriptor_is_left_for_our_imports(run):
    run("""
        class Exhausted:
            def find_spec(self, name, *rest):
                if name.startswith("spawnsafe."):
                    raise OSError(24, "Too many open files")
        if __name__ == "__main__":
            worker = mp.Process(target=print, args=["started"])
            sys.meta_path.insert(0, Exhausted())
            worker.start()
            worker.join()
    """).printed("started").quietly()


@pytest.mark.parametrize(("flags", "times"), [((), 1), (("--fast",), 0)])
def test_slow_starts_are_pointed_out_once(run, flags, times, monkeypatch):
    monkeypatch.delenv("TEST_FLAGS", raising=False)
    source = """
        from spawnsafe.hooks.start import cost
        cost._LONG_SECONDS = 0.3
        if __name__ == "__main__":
            for _ in range(3):
                (worker := mp.Process()).start()
                worker.join()
        else:
            time.sleep(0.2)
    """
    assert run(source, *flags).printed().err.count("s on imports") == times


@pytest.mark.posix
def test_in_fix_mode_a_fork_servers_worker_sees_its_parent_and_then_its_death(run):
    script = run.write("""
        def greet(parent):
            print(os.getppid() == parent)
        def watch(parent):
            (inner := mp.Process(target=greet, args=(os.getpid(),))).start()
            inner.join()
            greet(parent)
            while os.getppid() == parent:
                time.sleep(0.01)
            print("orphaned")
        if __name__ == "__main__":
            mp.Process(target=watch, args=(os.getpid(),)).start()
    """)
    parent = run.start("-m", "spawnsafe", "run", "--fix", "--start-method", "forkserver", script)
    first = parent.stdout.readline() + parent.stdout.readline()
    parent.kill()
    assert first + parent.communicate(timeout=20)[0] == "True\nTrue\norphaned\n"
