"""Importing, `install` and `uninstall`."""

import pytest


def test_importing_loads_nothing(run):
    run.plainly("""
        print([name for name in sys.modules if name.startswith("spawnsafe.")])
    """).printed("[]")


@pytest.mark.unmeasured
def test_installing_loads_no_package(run):
    run.plainly("""
        spawnsafe.install(fix=True, fast=True)
        print({"cloudpickle", "psutil", "dill", "torch", "numpy", "ast", "dataclasses"} & sys.modules.keys())
    """).printed("set()")


def test_uninstall_undoes_exactly(run):
    run.plainly("uninstall.py", "twice").printed("False", "True")


def test_threads_that_install_and_uninstall_at_once_leave_nothing(run):
    run.plainly("uninstall.py", "threads").printed("True")


def test_a_with_block_restores_the_mode_before_it(run):
    run.plainly("""
        def attempt():
            from concurrent.futures import ThreadPoolExecutor  # so that no handler is on the sender's stack
            ours, theirs = mp.Pipe()
            with ThreadPoolExecutor() as threads:
                error = threads.submit(ours.send, [threading.Lock()]).exception()
            return "fixed" if error is None else "explained" if "spawnsafe:" in str(error) else "plain"
        with spawnsafe.install():
            with spawnsafe.install(fix=True):
                print(attempt())
            print(attempt())
        print(attempt())
    """).printed("fixed", "explained", "plain")


def test_the_mode_reaches_grandchildren(run, method):
    run.plainly(
        """
        def descend(depth):
            if depth == 0:
                ours, theirs = mp.Pipe()
                ours.send([lambda: "repaired"])
                return print(theirs.recv()[0]())
            (child := mp.Process(target=descend, args=(depth - 1,))).start()
            child.join()
        if __name__ == "__main__":
            mp.set_start_method(sys.argv[1])
            spawnsafe.install(fix=True)
            descend(2)
        """,
        method,
    ).printed("repaired")


def test_the_start_method_is_a_default_that_can_be_undone(run):
    run.plainly("""
        def default(): return mp.context._default_context._default_context.get_start_method()
        before = default()
        with spawnsafe.install(start_method="spawn"):
            print(mp.get_start_method())
        spawnsafe.install(start_method="spawn")
        mp.set_start_method("spawn")
        spawnsafe.uninstall()
        print(default() == before)
        try:
            spawnsafe.install(fix=True, start_method="sprawn")
        except ValueError as error:
            print("not 'sprawn'" in str(error), spawnsafe.system.settings.installed)
    """).printed("spawn", "True", "True False")


@pytest.mark.posix
def test_a_worker_keeps_the_method_that_the_program_chose(run):
    run.plainly("""
        spawnsafe.install(start_method="forkserver")
        def show(): print(mp.get_start_method())
        if __name__ == "__main__":
            mp.set_start_method("spawn")
            (worker := mp.Process(target=show)).start()
            worker.join()
    """).printed("spawn")


@pytest.mark.needs("IPython")
def test_the_magic(run):
    (run.folder / "cells.ipy").write_text("""\
%load_ext spawnsafe
%spawnsafe fixx
%spawnsafe fix
import multiprocessing
with multiprocessing.get_context("spawn").Pool(1) as pool: print(pool.map(lambda n: n + 1, [1]))
%spawnsafe off
import spawnsafe; print(spawnsafe.system.settings.installed)
""")
    env = {"IPYTHONDIR": str(run.folder / "ipython")}
    outcome = run.python("-m", "IPython", "--no-term-title", "cells.ipy", env=env)
    outcome.printed("[2]", "False").said("the magic is")
