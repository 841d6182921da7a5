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
            try:
                mp.Pipe()[0].send([threading.Lock()])
            except TypeError as error:
                return "explained" if "spawnsafe:" in str(error) else "plain"
            except OSError:
                pass
            return "fixed"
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
