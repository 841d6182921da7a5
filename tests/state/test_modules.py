"""Which modules are the program's, and when a worker updates them."""

import os
import zipfile

import pytest

from .tools import in_both_modes, script

SETTINGS = "\nLIMIT = 1\ndef raise_limit():\n    global LIMIT\n    LIMIT = 2\n    return [LIMIT]\n"
TOOL = """
    from {0} import settings
    def work():
        return settings.LIMIT
    def main():
        settings.raise_limit()
        with mp.Pool(1) as pool:
            print(pool.apply(work))
"""
CONSOLE_SCRIPT = """\
import re
import sys
from {}.cli import main
if __name__ == '__main__':
    sys.argv[0] = re.sub(r'(-script\\.pyw|\\.exe)?$', '', sys.argv[0])
    sys.exit(main())
"""


@pytest.fixture
def install(run, tmp_path):
    """Lays a package out as pip would, and returns the environment in which it can be imported."""
    site = tmp_path / "site-packages"

    def install(name):
        site.mkdir(exist_ok=True)
        run.write("", f"site-packages/{name}/__init__.py")
        run.write(SETTINGS, f"site-packages/{name}/settings.py")
        run.write(TOOL.format(name), f"site-packages/{name}/cli.py")
        main = f"\nfrom {name}.cli import main\nif __name__ == '__main__':\n    main()"
        run.write(main, f"site-packages/{name}/__main__.py")
        (tmp_path / f"{name}-command").write_text(CONSOLE_SCRIPT.format(name))
        return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}

    return install


def fixed(run, *command, env, method="spawn"):
    return run.python("-m", "spawnsafe", "run", "--fix", "--start-method", method, *command, env=env)


USES_TWO = "import tool.settings, toolbox.settings"
SETS_TWO = "tool.settings.raise_limit(), toolbox.settings.raise_limit()"
READS_TWO = "tool.settings.LIMIT, toolbox.settings.LIMIT"


@pytest.mark.parametrize(
    ("flags", "result"),
    [
        ((), "(1, 1)"),
        (("--package", "tool"), "(2, 1)"),
        (("--package", "tool", "--package=toolbox"), "(2, 2)"),
    ],
    ids=["none", "one", "two"],
)
def test_only_the_installed_packages_that_are_named_count(run, install, flags, result):
    env = install("tool") | install("toolbox")
    run(script(USES_TWO, SETS_TWO, READS_TWO), "--fix", *flags, env=env).printed(result)


def test_install_takes_packages(run, install):
    env = install("tool") | install("toolbox")
    guard = f"mp.set_start_method('spawn')\nspawnsafe.install(fix=True, packages=['tool'])\n{SETS_TWO}"
    run.plainly(script(USES_TWO, guard, READS_TWO), env=env).printed("(2, 1)")


def test_a_console_scripts_package_counts(run, install, afresh):
    fixed(run, "tool-command", env=install("tool"), method=afresh).printed("2")


def test_a_package_run_with_m_counts(run, install, afresh):
    fixed(run, "-m", "tool", env=install("tool"), method=afresh).printed("2")


@pytest.mark.parametrize("command", [("gunicorn-command",), ("-m", "gunicorn")], ids=["command", "-m"])
def test_a_known_launcher_does_not_count(run, install, command):
    fixed(run, *command, env=install("gunicorn")).printed("1")


def test_a_package_that_only_calls_the_users_code_does_not_count(run, install):
    env = install("tool")
    run.write(
        "\nif __name__ == '__main__':\n    import job\n    job.main()", "site-packages/tool/__main__.py"
    )
    run.write(TOOL.format("tool"), "job.py")
    fixed(run, "-m", "tool", env=env).printed("1")


FORKING_LIBRARY = """
    SHARED = None
    def look_up(key):
        return SHARED and SHARED[key]
    def look_up_in_parallel(table):
        global SHARED
        SHARED = table
        with mp.Pool(1) as pool:
            return pool.map(look_up, table)
"""


def test_an_installed_module_that_sets_a_global_and_starts_workers_counts(run, install):
    env = install("tool")
    run.write(FORKING_LIBRARY, "site-packages/tool/parallel.py")
    source = script("import tool.parallel", "", "", "print(tool.parallel.look_up_in_parallel({'a': 1}))")
    run(source, "--fix", env=env).printed("[1]")
    run(source, env=env).printed("[None]").said("tool.parallel.SHARED")


def test_a_flag_stays_own_if_a_library_gave_its_data(run, install):
    env = install("tool")
    run.write(SETTINGS, "site-packages/tool/settings.py")
    top = """
        import tool.settings
        DONE, GIVEN = False, None
        def set_up():
            global DONE, GIVEN
            if not DONE:
                GIVEN = tool.settings.raise_limit()
                DONE = True
    """
    run(script(top, "set_up()", "set_up(), GIVEN, tool.settings.LIMIT"), "--fix", env=env).printed(
        "(None, [2], 2)"
    )


def test_a_zip_on_the_path_counts(run, afresh, tmp_path):
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as bundle:
        bundle.writestr("settings.py", SETTINGS)
    top = "sys.path.insert(0, 'bundle.zip')\nimport settings"
    run(script(top, "settings.LIMIT = 2", "settings.LIMIT"), "--fix", method=afresh).printed("2")


LATE = "def limit():\n    import settings\n    return settings.LIMIT"


def test_a_module_that_the_worker_imports_late_is_updated_then(run, afresh):
    run.write(SETTINGS, "settings.py")
    run(script(LATE, "import settings\nsettings.LIMIT = 2", "limit()"), "--fix", method=afresh).printed("2")


def test_a_late_import_gets_the_values_of_the_workers_start(run):
    run.write(SETTINGS, "settings.py")
    launch = "with mp.Pool(1) as pool:\n    settings.LIMIT = 3\n    print(pool.apply(work))"
    run(script(LATE, "import settings\nsettings.LIMIT = 2", "limit()", launch), "--fix").printed("2")


def test_explain_mode_warns_of_a_module_imported_late(run):
    run.write(SETTINGS, "settings.py")
    run(script(LATE, "import settings\nsettings.LIMIT = 2", "limit()")).printed("1").said("settings.LIMIT")


@in_both_modes
def test_a_late_import_does_not_register_twice(run, flags):
    run.write("\nHOOKS = []", "hooks.py")
    run.write("\nimport hooks\nhooks.HOOKS.append('plugin')", "plugin.py")
    top = "import hooks\ndef load():\n    import plugin\n    return hooks.HOOKS"
    run(script(top, "load()", "load()"), *flags).printed("['plugin']")


@in_both_modes
def test_nothing_is_imported_for_the_sake_of_its_state(run, afresh, flags):
    run.write("\nprint('imported')\nclass Model: pass\nLIMIT = 1", "heavy.py")
    source = script("", "import heavy\nheavy.LIMIT = 2\nmodel = heavy.Model()", "1")
    run(source, *flags, method=afresh).printed("imported", "1").quietly()


def test_a_package_installed_into_another_folder_does_not_count(run, tmp_path):
    run.write(SETTINGS, "vendor/library.py")
    run.write(SETTINGS, "vendor/ours.py")
    (tmp_path / "vendor" / "library-1.dist-info").mkdir()
    (tmp_path / "vendor" / "library-1.dist-info" / "RECORD").write_text("library.py,,\n")
    top = "sys.path.insert(0, os.path.abspath('vendor'))\nimport library, ours"
    source = script(top, "library.raise_limit(), ours.raise_limit()", "library.LIMIT, ours.LIMIT")
    run(source, "--fix").printed("(1, 2)")


STEPS = """
def scale(x): return {0} * x
def first(): return scale(1)
class Step:
    def apply(self): return {0}
"""


@pytest.mark.parametrize(
    "edit", [STEPS.format(1000), "\nimport json" + STEPS.format(1000)], ids=["same", "moved"]
)
def test_a_module_that_is_edited_during_the_run_keeps_the_parents_code(run, afresh, edit):
    run.write(STEPS.format(2), "steps.py")
    guard = f"pathlib.Path('steps.py').write_text({edit!r})"
    source = script("import pathlib, steps\nfrom steps import first", guard, "first(), steps.Step().apply()")
    run(source, "--fix", method=afresh).printed("(2, 2)")


def test_a_class_gets_the_parents_base_where_the_workers_has_the_same_name(run):
    for name in ("cpu", "gpu"):
        run.write(f"\nclass Base:\n    def device(self): return {name!r}", f"{name}.py")
    top = "class Model(__import__(os.environ.get('BACKEND', 'cpu')).Base): pass"
    run(script(top, "os.environ['BACKEND'] = 'gpu'", "Model().device()"), "--fix").printed("cpu")
