"""What `--fix` does to a payload as a whole."""

import pytest


def test_repairs_work_in_both_directions_and_are_announced_once(run, method):
    outcome = run("both_directions.py", "--fix", method=method).printed(
        "{(True, True, 10)} 0", "[0, 1, 2, 3, 4, 5]", "7", "8"
    )
    assert outcome.err.count("return lambda: n") == 1 and outcome.err.count("def task(item)") == 1


def test_a_repair_is_one_pass(run, afresh):
    run("one_pass.py", "--fix", method=afresh).printed("[1, 2]", "end")


def test_a_copy_does_not_clean_up_what_the_sender_owns(run):
    run(
        """
        class Scratch:
            def __init__(self):
                self.lock, self.path = threading.Lock(), "scratch"
                os.mkdir(self.path)
            def __del__(self, remove=os.rmdir):
                remove(self.path)
        if __name__ == "__main__":
            scratch = Scratch()
            (worker := mp.Process(target=id, args=(scratch,))).start()
            worker.join()
            print(os.path.exists("scratch"))
        """,
        "--fix",
    ).printed("True")
    assert not (run.folder / "scratch").exists()


def test_a_program_that_handles_the_failure_keeps_its_own_way(run):
    run(
        """
        import pickle
        if __name__ == "__main__":
            seen = []
            with mp.Pool(1) as pool:
                try:
                    pool.map(lambda n: seen.append(n), [1])
                except (pickle.PicklingError, AttributeError):
                    seen.append("here")
            print(seen)
        """,
        "--fix",
    ).printed("['here']").quietly()


def test_registered_reducers_reach_children(run, afresh):
    run(
        """
        import sqlite3, zlib
        def work(kit, results):
            results.put([kit[0].execute("select 1").fetchone(), sqlite3.connect(":memory:")])
        if __name__ == "__main__":
            spawnsafe.register("sqlite3.Connection", lambda connection: (connect, (":memory:",)))
            def connect(path):
                return sqlite3.connect(path)
            results = mp.Queue()
            mp.Process(target=work, args=([sqlite3.connect(":memory:")], results)).start()
            row, connection = results.get()
            print(row, connection.execute("select 2").fetchone())
        """,
        "--fix",
        method=afresh,
    ).printed("(1,) (2,)")


def test_only_a_handler_that_copes_with_the_failure_prevents_the_repair(run):
    run("expected_failures.py", "--fix").printed(" ".join(["handled"] * 5), "handled 1 1")


def test_a_managers_pool_has_tasks_like_any_other(run):
    source = """
        if __name__ == "__main__":
            with mp.Manager() as manager:
                print(manager.dict().update(map=[threading.Lock()]))
                manager.Pool(1).starmap(print, iterable=[(1, threading.Lock())])
    """
    assert run(source, "--fix").stopped("a pool task cannot be sent", "1. args[1] ").out == "None\n"


def test_a_copy_that_needed_no_repair_cleans_up_only_when_it_is_closed_or_dropped(run):
    run(
        """
        class Scratch:
            def __init__(self, path):
                os.mkdir(path)
                self.path = path
            def close(self):
                self.__del__()
            def __del__(self, remove=os.rmdir, exists=os.path.exists):
                if exists(self.path):
                    remove(self.path)
        class Owner:
            def __init__(self, scratch): self.scratch = scratch
        def work(kept, closed, *owners):
            closed.close()
            owners[0].scratch = owners[1].scratch = None
        def main():
            folders = Scratch("kept"), Scratch("closed")
            held = Scratch("held")
            folders += Owner(Scratch("dropped")), Owner(held), Owner(Scratch("stays"))
            (worker := mp.Process(target=work, args=folders)).start()
            worker.join()
            print(*filter(os.path.exists, ["kept", "closed", "dropped", "held", "stays"]))
        if __name__ == "__main__":
            main()
        """,
        "--fix",
    ).printed("kept held stays").quietly()


@pytest.mark.parametrize(
    "error", ["OSError(24, 'Too many open files')", "RuntimeError('unable to allocate shared memory')"]
)
def test_a_librarys_operational_error_reaches_the_sender(run, error):
    run.library("blocks", f"\nclass Block:\n    def __reduce__(self): raise {error}")
    outcome = run("\nimport blocks\nmp.Pipe()[0].send([blocks.Block()])", "--fix")
    outcome.stopped(error.partition("(")[0] + ": ", "the library's own error")
    assert "left behind" not in outcome.err and "correct the hook" not in outcome.err


def test_the_copy_of_a_stream_is_not_closed_at_exit(run):
    run(
        """
        import io
        class Download(io.RawIOBase):
            def __getstate__(self): return {}
            def close(self, write=os.write): write(1, b"closed\\n")
        if __name__ == "__main__":
            (worker := mp.Process(target=id, args=(kept := Download(),))).start()
            worker.join()
        """,
        "--fix",
    ).printed("closed")
