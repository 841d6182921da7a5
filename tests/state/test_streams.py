"""In fix mode a worker's import neither prints again nor reads the parent's input."""

import pytest

from .tools import script


def test_the_top_level_prints_once(run, afresh):
    run(script("print('header')", "", "1"), "--fix", method=afresh).printed("header", "1").quietly()


def test_a_late_import_prints_only_if_the_parent_has_not_made_it(run):
    run.write("\nprint('known')", "known.py")
    run.write("\nprint('new')", "new.py")
    source = script("", "import known", "bool(__import__('known') and __import__('new'))")
    run(source, "--fix").printed("known", "new", "True")


@pytest.mark.parametrize(
    ("top", "result"),
    [
        ("say = sys.stdout.write", "say('task\\n') and 1"),
        (
            "import logging; logging.basicConfig(stream=sys.stdout, format='%(msg)s')",
            "logging.error('task') or 1",
        ),
    ],
    ids=["method", "logger"],
)
def test_what_the_import_has_kept_of_the_stream_still_prints(run, top, result):
    run(script(top, "", result), "--fix").printed("task", "1")


def test_an_import_that_fails_has_its_say(run):
    top = "if __name__ != '__main__': print('no licence left'); sys.exit(1)"
    run(script(top, "", "1", "in_process()"), "--fix").printed("no licence left")


@pytest.mark.parametrize(
    ("flags", "launch"),
    [((), "print(in_pool())"), (("--fix",), "print(in_pool(mp.get_context('spawn')))")],
    ids=["explain", "by name"],
)
def test_other_workers_print_as_under_plain_spawn(run, flags, launch):
    run(script("print('header')", "", "1", launch), *flags).printed("header", "header", "1")


def test_the_parents_answer_to_a_prompt_is_inherited(run, afresh):
    outcome = run(script("NAME = input('name? ')", "", "NAME"), "--fix", method=afresh, stdin="ann\n")
    outcome.printed("name? ann")


def test_the_rest_of_the_input_stays_the_parents(run):
    source = script("HEAD = sys.stdin.readline()", "", "len(HEAD)", "print(in_pool(), len(sys.stdin.read()))")
    run(source, "--fix", stdin="head\n" + "row\n" * 10_000).printed("5 40000")


def test_a_top_level_may_wrap_the_streams_method(run):
    top = "real = sys.stdout.write\nsys.stdout.write = lambda text: real(text.upper())"
    run(script(top, "", "print('task')", "in_pool()"), "--fix").printed("TASK")


def test_no_file_is_opened_without_an_encoding(run):
    strict = {"PYTHONWARNDEFAULTENCODING": "1", "PYTHONWARNINGS": "error::EncodingWarning"}
    run(script("", "", "1"), "--fix", env=strict).printed("1")
