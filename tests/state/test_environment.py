"""A worker's import must not change again the environment, the folder or the paths that it was given."""

import pytest

from .tools import in_both_modes, place, script

SET = "os.environ['DEVICE'] = '0'"
OVERRIDE = "os.environ['DEVICE'] = '3'"
READ = "os.environ.get('DEVICE')"


@pytest.mark.parametrize(
    ("top", "guard", "result", "expected"),
    [
        (SET, OVERRIDE, READ, "3"),
        (SET, "del os.environ['DEVICE']", READ, "None"),
        ("os.environ['DEVICE'] = os.environ.get('DEVICE', '') + 'x'", "", READ, "x"),
        ("sys.path.insert(0, 'old')", "sys.path.insert(0, 'new')", "sys.path[:2]", "['new', 'old']"),
        ("sys.argv += ['--quick']", "", "sys.argv[1:]", "['--quick']"),
        ("os.makedirs('deep', exist_ok=True); os.chdir('deep')", "", "os.getcwd().count('deep')", "1"),
    ],
    ids=["overridden", "deleted", "appended", "search path", "arguments", "folder"],
)
def test_fix_mode_gives_the_parents(run, afresh, top, guard, result, expected):
    run(script(top, guard, result), "--fix", method=afresh).printed(expected)


def test_the_script_is_imported_in_the_folder_where_the_parent_began(run):
    (run.folder / "words.txt").write_text("abc")
    top, guard = "with open('words.txt') as file: WORDS = file.read()", "os.mkdir('run'); os.chdir('run')"
    run(script(top, guard, "WORDS, os.path.basename(os.getcwd())"), "--fix").printed(
        "('abc', 'run')"
    ).quietly()


def test_a_late_import_that_the_parent_has_made_changes_nothing(run):
    run.write(f"\n{SET}", "devices.py")
    source = script("", f"import devices; {OVERRIDE}", f"__import__('devices') and {READ}")
    run(source, "--fix").printed("3")


def test_an_import_that_only_the_worker_makes_has_its_effect(run):
    run.write(f"\n{SET}", "devices.py")
    run(script("", OVERRIDE, f"__import__('devices') and {READ}"), "--fix").printed("0").quietly()


def test_explain_mode_warns_where_the_variable_is_read(run):
    source = script(SET, OVERRIDE, READ)
    run(source).printed("0").said("os.environ['DEVICE']", place(source, READ), "sets it again")


@in_both_modes
def test_a_path_that_is_added_again_is_no_difference(run, flags):
    source = script("os.environ['PATH'] += os.pathsep + 'tools'", "", "os.environ['PATH'].endswith('tools')")
    run(source, *flags).printed("True").quietly()


@pytest.mark.parametrize(
    ("flags", "launch"),
    [((), "print(in_pool(mp.get_context('spawn')))"), (("--no-inherit",), "print(in_pool())")],
    ids=["by name", "no inheritance"],
)
def test_a_worker_that_is_written_for_a_fresh_import_keeps_its_own(run, flags, launch):
    run(script(f"if __name__ != '__main__': {SET}", "", READ, launch), "--fix", *flags).printed("0").quietly()


def test_workers_draw_apart_although_the_top_level_seeds(run, afresh):
    source = script("import random\nrandom.seed(1)", "", "random.random()", "print(in_pool() != in_pool())")
    run(source, "--fix", method=afresh).printed("True")


def test_a_late_import_leaves_the_seed_that_the_worker_has_set(run):
    run.write("\nimport random; random.seed(1)", "seeding.py")
    result = "random.seed(2) or __import__('seeding') and random.random() == random.Random(2).random()"
    run(script("import random", "import seeding", result), "--fix").printed("True")
