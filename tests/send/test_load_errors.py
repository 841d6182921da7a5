"""A payload that pickles, but fails to load on the other side."""

import pytest


@pytest.mark.parametrize(
    ("way", "unsendable"), [("through_a_pool", "MaybeEncodingError"), ("through_an_executor", "TypeError")]
)
def test_what_cannot_be_loaded_fails_its_own_call_only(run, method, way, unsendable):
    run("unloadable.py", args=[way], method=method).printed(
        "AssertionError", "AssertionError", "TypeError", "RecursionError", "AttributeError", unsendable, "1"
    )


def test_fix_mode_repairs_loads_but_bypasses_no_hook(run, method):
    run("unloadable.py", "--fix", args=["expecting_repairs"], method=method).printed(
        "2 nuts nuts", "1 read", "AssertionError"
    )


def test_a_manager_explains_both_directions(run):
    run("unloadable.py", args=["through_a_manager"]).printed("RemoteError", "AssertionError", "0")


def test_a_function_of_a_module_that_was_loaded_by_path_is_located(run):
    run.write("\ndef clean(): pass", "plugins/cleaning.py")
    outcome = run("""
        if __name__ == "__main__":
            from importlib import util
            spec = util.spec_from_file_location("by_path", "plugins/cleaning.py")
            spec.loader.exec_module(sys.modules.setdefault("by_path", util.module_from_spec(spec)))
            (worker := mp.Process(target=len, args=([sys.modules["by_path"].clean],))).start()
            worker.join()
    """)
    outcome.said("args[0][0]   by_path.clean", "cleaning.py:2")


@pytest.mark.posix
def test_a_lock_that_the_parent_has_freed_is_not_blamed_on_a_hook(run):
    run("""
        if __name__ == "__main__":
            mp.Process(target=id, args=(mp.Lock(),)).start()
        else:
            time.sleep(0.5)
    """).said("args[0]", "the parent let go of it")
