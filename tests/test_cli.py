"""The options of `spawnsafe run`."""

import pytest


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


def test_the_start_method_option_sets_the_default(run, method):
    run("\nprint(mp.get_start_method())", method=method).printed(method)


def test_the_program_may_still_choose_its_start_method(run, method):
    run("\nmp.set_start_method('spawn'); print(mp.get_start_method())", method=method).printed("spawn")
