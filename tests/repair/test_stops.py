"""The use of a placeholder fails the run, whatever the program does with the error."""

import textwrap

import pytest

KIT = """
import sqlite3
def use(kit):
    kit["db"].execute("select 1")
def swallow(kit):
    try:
        use(kit)
    except Exception:
        pass
def swallow_and_stay(kit):
    swallow(kit)
    time.sleep(60)
if __name__ == "__main__":
    kit = {"db": sqlite3.connect(":memory:")}
"""


def with_a_kit(guard):
    return KIT + textwrap.indent(textwrap.dedent(guard), "    ")


@pytest.mark.parametrize(
    "guard",
    [
        pytest.param(
            "(worker := mp.Process(target=swallow, args=[kit])).start(); worker.join()", id="caught"
        ),
        pytest.param("mp.Process(target=use, args=[kit]).start()", id="never joined"),
        pytest.param(
            "pool = mp.Pool(1); pool.apply_async(use, [kit]); pool.close(); pool.join()", id="unread"
        ),
        pytest.param(
            """
            try:
                mp.Pool(1, swallow, [kit]).apply(int)
            except Exception:
                pass
            sys.exit(0)
            """,
            id="caught twice",
        ),
    ],
)
def test_a_swallowed_stop_fails_the_run(run, guard):
    outcome = run(with_a_kit(guard), "--fix").stopped("['db']", "the run fails")
    assert outcome.code == 1


@pytest.mark.posix
def test_a_parent_does_not_wait_for_what_a_stopped_worker_will_never_send(run, afresh):
    guard = """
        results = mp.Queue()
        mp.Process(target=swallow_and_stay, args=[kit], daemon=True).start()
        results.get()
    """
    run(with_a_kit(guard), "--fix", method=afresh, timeout=40).stopped("results.get()", "TransferError")


def test_a_failed_run_still_closes_its_files(run):
    guard = """
        (log := open("log.txt", "w")).write("kept")
        mp.Process(target=swallow, args=[kit]).start()
    """
    run(with_a_kit(guard), "--fix").stopped("the run fails")
    assert (run.folder / "log.txt").read_text() == "kept"


def test_a_placeholder_that_is_not_used_does_not_fail_the_run(run):
    run(with_a_kit("print(mp.Pool(1).apply(len, [kit]))"), "--fix").printed("1")


def test_a_librarys_object_is_left_behind_whole(run):
    """Its own code may hand a field to compiled code, which would not check what it is."""
    run.library(
        "engine",
        """
        import zlib
        class Table:
            def __init__(self):
                self._handle = zlib.compressobj()
            def address(self):
                return id(self._handle)
        """,
    )
    run(
        """
        import engine
        def work(kit):
            print(kit[0].address())
        if __name__ == "__main__":
            mp.Process(target=work, args=[[engine.Table()]]).start()
        """,
        "--fix",
    ).stopped("TransferError", "args[0][0]")


@pytest.mark.posix
def test_a_stop_in_a_call_to_a_manager_does_not_shift_later_replies(run):
    guard = """
        with mp.Manager() as manager:
            items = manager.Queue()
            mp.Process(target=swallow_and_stay, args=[kit], daemon=True).start()
            try:
                items.get(timeout=30)
            except spawnsafe.TransferError:
                print(items.qsize())
    """
    assert run(with_a_kit(guard), "--fix", timeout=25).stopped().out == "0\n"


def test_compiled_code_that_rejects_a_placeholder_by_its_type_fails_the_run(run):
    guard = "mp.Pool(1).apply_async(copy, [kit]).wait()"
    source = with_a_kit(guard).replace("def use(", 'def copy(kit): "".join(kit.values())\ndef use(')
    run(source, "--fix").stopped("compiled code was given", "['db']", "the run fails")


@pytest.mark.posix
def test_a_placeholder_that_is_used_while_a_worker_loads_fails_the_run(run):
    source = """
        import ctypes
        if __name__ == "__main__":
            library = ctypes.CDLL(None)
            library.abs.argtypes = [ctypes.CFUNCTYPE(None)]
            mp.Process(target=id, args=[library]).start()
    """
    run(source, "--fix").stopped("the run fails")
