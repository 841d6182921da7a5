"""Apps that a freezer has built. `nox -s launchers` builds a real one."""

import shutil
from modulefinder import ModuleFinder
from pathlib import Path

import spawnsafe

PACKAGE = Path(spawnsafe.__file__).parent
NOT_FOR_APPS = {"__main__", "cli", "runner", "startup", "variables", "pytest_plugin", "sitecustomize"}


def test_a_freezer_finds_every_module_by_import_statements(tmp_path):
    # Away from other packages. Wine lacks the call behind the default way of copying.
    package = shutil.copytree(PACKAGE, tmp_path / "spawnsafe", copy_function=shutil.copy)
    finder = ModuleFinder([str(tmp_path)])
    finder.import_hook("spawnsafe")
    found = {module.__file__ for module in finder.modules.values()}
    assert not [
        path for path in package.rglob("*.py") if str(path) not in found and path.stem not in NOT_FOR_APPS
    ]


def test_a_frozen_fork_servers_command_starts_as_the_app_expects(run):
    run.plainly("""
        from spawnsafe.hooks.start.parent import fork_server_command
        sys.frozen = True
        command = ["app", "-c", "from multiprocessing.forkserver import main; main()"]
        print(fork_server_command(command) == command)
    """).printed("True")
