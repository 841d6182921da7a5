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
