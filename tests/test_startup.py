"""The SPAWNSAFE variable, in an environment that has `spawnsafe.pth`."""

import os
import shutil
import site
import sys
import venv
import zipfile
from pathlib import Path

import pytest

import spawnsafe

TOOLS = Path(__file__).parent.parent / "tools"
pytestmark = [pytest.mark.posix, pytest.mark.unmeasured]

CHANGED_GLOBAL = """
    SCALE = 1
    def show(get): print(get() * SCALE, hash("text") == HASH)
    if __name__ == "__main__":
        SCALE, HASH = 10, hash("text")
        mp.set_start_method(sys.argv[1])
        (worker := mp.Process(target=show, args=(lambda: 2,))).start()
        worker.join()
"""


@pytest.fixture(scope="module")
def installed_python(tmp_path_factory):
    """A venv that sees this Python's packages, and has the .pth file however those were installed."""
    venv.create(folder := tmp_path_factory.mktemp("venv"), symlinks=True)
    (packages,) = {path.resolve() for path in folder.glob("lib/*/site-packages")}
    paths = [
        Path(spawnsafe.__file__).parent.parent,
        *filter(os.path.isabs, sys.path),
        *site.getsitepackages(),
    ]
    (packages / "paths.pth").write_text("\n".join(filter(os.path.isdir, map(str, paths))))
    shutil.copy(TOOLS / "spawnsafe.pth", packages)
    return str(folder / "bin" / "python")


@pytest.fixture(autouse=True)
def _use_it(installed_python, monkeypatch):
    monkeypatch.setattr(sys, "executable", installed_python)


def test_it_explains(run):
    run.plainly(CHANGED_GLOBAL, "spawn", env={"SPAWNSAFE": "explain"}).stopped("args[0]")


@pytest.mark.parametrize("mode", ["fix", "fix,fast"])
def test_it_repairs_and_workers_inherit(run, afresh, mode):
    run.plainly(CHANGED_GLOBAL, afresh, env={"SPAWNSAFE": mode}).printed("20 True")


@pytest.mark.parametrize("first", ["from concurrent.futures import process", "from spawnsafe import api"])
def test_another_module_may_import_multiprocessing_first(run, first):
    source = f"""{first}
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
with ProcessPoolExecutor(1, get_context("spawn")) as pool:
    print(pool.submit(lambda: lambda: "repaired").result()())"""
    outcome = run.python("-c", source, env={"SPAWNSAFE": "fix"}).printed("repaired")
    assert "not fully active" not in outcome.err


def test_a_plain_install_does_not_switch_fix_off(run):
    source = CHANGED_GLOBAL.replace("SCALE = 1\n", "SCALE = 1; spawnsafe.install()\n")
    run.plainly(source, "spawn", env={"SPAWNSAFE": "fix"}).printed("20 True")


def test_unset_it_imports_nothing(run):
    run.python("-c", "import sys; print('spawnsafe' in sys.modules)").printed("False").quietly()


def test_a_program_without_workers_is_left_alone(run):
    source = """import os, sys
loaded = {"multiprocessing", "threading", "pickle"} & sys.modules.keys()
print(loaded, "PYTHONHASHSEED" in os.environ, input())"""
    run.python("-c", source, stdin="typed", env={"SPAWNSAFE": "fix"}).printed("set() False typed").quietly()


def test_a_bad_value_gets_one_line_and_the_program_runs(run, afresh):
    source = """
        if __name__ == "__main__":
            with mp.get_context(sys.argv[1]).Pool(1) as pool:
                print(pool.map(abs, [-1]))
    """
    outcome = run.plainly(source, afresh, env={"SPAWNSAFE": "fixx"}).printed("[1]").said("'fixx'")
    assert len(outcome.err.splitlines()) == 1


def test_a_worker_has_its_parents_mode_and_not_the_variables(run, afresh):
    source = """
        def show(): print("spawnsafe.activation" in sys.modules)
        if __name__ == "__main__":
            spawnsafe.uninstall()
            (worker := mp.get_context(sys.argv[1]).Process(target=show)).start()
            worker.join()
    """
    run.plainly(source, afresh, env={"SPAWNSAFE": "fix"}).printed("False").quietly()


def test_run_needs_no_pythonpath_there(run):
    source = "\nprint(os.environ['SPAWNSAFE'], 'on_path' in os.environ.get('PYTHONPATH', ''))"
    run.python("-m", "spawnsafe", "run", "--fast", run.write(source), env={"SPAWNSAFE": "fix"}).printed(
        "fix,fast False"
    )


@pytest.mark.needs("setuptools")
def test_the_build_backend_records_the_file(tmp_path, run):
    with zipfile.ZipFile(wheel := tmp_path / "a.whl", "w") as archive:
        archive.writestr("a-1.dist-info/RECORD", "a-1.dist-info/RECORD,,\n")
    source = "import runpy, sys; runpy.run_path(sys.argv[1])['add_pth_file'](sys.argv[2])"
    run.python("-c", source, TOOLS / "build_backend.py", wheel).printed()
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read("spawnsafe.pth") == (TOOLS / "spawnsafe.pth").read_bytes()
        assert archive.read("a-1.dist-info/RECORD").startswith(b"spawnsafe.pth,sha256=")
