"""What the program has put on other modules."""

import pytest

from ..tools import script

pytestmark = pytest.mark.usefixtures("depot")

TOP = "import builtins, depot\nfrom unittest import mock"


def test_the_programs_function_replaces_a_librarys(run, afresh):
    source = script(TOP + "\ndef fake(): return 'fake'", "depot.fetch = fake", "depot.fetch()")
    run(source, "--fix", method=afresh).printed("fake")


def test_a_wrapper_still_calls_what_it_replaced(run):
    guard = "real = depot.fetch\ndepot.fetch = lambda: real().upper()"
    run(script(TOP, guard, "depot.fetch()"), "--fix").printed("REAL")


def test_a_wrapper_put_on_at_import_is_not_doubled(run):
    top = TOP + "\nreal = depot.fetch\ndepot.fetch = lambda: real() + '!'"
    run(script(top, "pass", "depot.fetch()"), "--fix").printed("real!").quietly()


def test_a_method_of_a_librarys_class(run):
    source = script(TOP, "depot.Client.get = lambda self: 'fake'", "depot.Client().get()")
    run(source, "--fix").printed("fake")


def test_a_plain_assignment(run):
    run(script(TOP, "depot.LIMIT = 5", "depot.LIMIT"), "--fix").printed("5")


def test_an_entry_in_a_librarys_table(run):
    run(script(TOP, "depot.TABLE['b'] = 2", "depot.TABLE"), "--fix").printed("{'a': 1, 'b': 2}")


def test_a_new_builtin(run):
    run(script(TOP, "builtins.shout = lambda text: text.upper()", "shout('hi')"), "--fix").printed("HI")


def test_a_builtin_replaced_by_a_partial(run):
    guard = "import functools; builtins.print = functools.partial(print, '>>')"
    run(script(TOP, guard, "print('hi')", "in_pool()"), "--fix").printed(">> hi")


def test_explain_mode_warns_of_a_patch_and_does_not_carry_it(run):
    outcome = run(script(TOP, "depot.LIMIT = 5", "depot.LIMIT"))
    outcome.printed("1").said("depot.LIMIT", run.place_of("depot.LIMIT = 5"), "in_every_worker")


def test_no_warning_of_a_patch_on_a_library_that_the_worker_does_not_use(run):
    run(script(TOP, "depot.LIMIT = 5", "0")).printed("0").quietly()


def test_a_mock_as_a_context_manager(run, afresh):
    launch = "with mock.patch('depot.fetch', return_value='fake'): print(in_pool())"
    run(script(TOP, "", "depot.fetch()", launch), "--fix", method=afresh).printed("fake")


def test_a_mock_as_a_decorator(run):
    top = (
        TOP + "\n@mock.patch.object(depot.Client, 'get', return_value='fake')\ndef test(_): print(in_pool())"
    )
    run(script(top, "", "depot.Client().get()", "test()"), "--fix").printed("fake")


def test_a_mock_with_autospec(run):
    launch = "with mock.patch('depot.fetch', autospec=True, return_value='fake'): print(in_pool())"
    run(script(TOP, "", "depot.fetch()", launch), "--fix").printed("fake")


def test_a_mock_that_has_ended_is_not_carried(run):
    guard = "with mock.patch('depot.fetch', return_value='fake'): print(in_pool())"
    run(script(TOP, guard, "depot.fetch()"), "--fix").printed("fake", "real")


def test_patch_dict(run):
    launch = "with mock.patch.dict('depot.TABLE', b=2, clear=True): print(in_pool())"
    run(script(TOP, "", "depot.TABLE", launch), "--fix").printed("{'b': 2}")


def test_pytests_monkeypatch(run):
    name = run.write("monkeypatching.py", "test_user.py")
    outcome = run.python("-m", "pytest", "--spawnsafe=fix", "--spawnsafe-start-method=spawn", name)
    assert outcome.code == 0 and "4 passed" in outcome.out, outcome.out


@pytest.mark.parametrize("fake", ["new=answers.__next__", "side_effect=answers"])
def test_a_mock_that_cannot_be_carried_is_a_stop_and_never_the_real_call(run, fake):
    guard = "answers = (word for word in ['one', 'two']); next(answers)"
    launch = f"with mock.patch('depot.fetch', {fake}): print(in_pool())"
    run(script(TOP, guard, "depot.fetch()", launch), "--fix").stopped()
    assert not (run.folder / "real-call").exists()


def test_a_mocked_method_that_cannot_be_carried_is_a_stop(run):
    guard = "answers = (word for word in ['one', 'two']); next(answers)"
    launch = "with mock.patch('depot.Client.get', side_effect=answers): print(in_pool())"
    run(script(TOP, guard, "depot.Client().get()", launch), "--fix").stopped("TransferError")


def test_a_librarys_own_bookkeeping_is_not_copied(run):
    source = script(TOP, "depot.start(); depot.LIMIT = 5", "depot.LIMIT, depot._is_started, depot.calls")
    run(source, "--fix").printed("(5, False, [])")


def test_no_patch_is_carried_without_inheritance(run):
    run(script(TOP, "depot.LIMIT = 5", "depot.LIMIT"), "--fix", "--no-inherit").printed("1")


def test_a_signal_handler_is_not_inherited(run):
    guard = "signal.signal(signal.SIGINT, lambda *_: None)"
    result = "signal.getsignal(signal.SIGINT) in (signal.default_int_handler, signal.SIG_IGN)"
    run(script("import signal", guard, result), "--fix").printed("True")
