"""A template imports a package only where that gives what the worker's own import would."""

import pytest

pytestmark = pytest.mark.linux

HEAVY = """
import logging
IMPORTER = os.getpid()
SAW = os.environ.get("LEVEL"), "optional" in sys.modules, logging.root.level, getattr(sys, "hook", None)
"""
REPORT = """
def work():
    print(heavy.IMPORTER != os.getpid(), *heavy.SAW)
if __name__ == "__main__":
    os.environ["LEVEL"] = "later"
    mp.Process(target=work).start()
"""


@pytest.mark.parametrize(
    ("before", "saw"),
    [
        ("os.environ['LEVEL'] = 'early'", "early False 30 None"),
        ("sys.modules['optional'] = None", "later True 30 None"),
        ("import logging as log; log.basicConfig(level=10)", "later False 10 None"),
        ("import own.setup", "later False 30 1"),
        ("@lambda f: setattr(sys, 'hook', 2)\ndef f(): pass", "later False 30 2"),
        ("if __name__ != '__main__':\n    class Setup: sys.hook = 3", "later False 30 3"),
    ],
)
def test_what_runs_before_an_import_has_its_effect(run, before, saw):
    run.library("heavy", HEAVY)
    run.write("\nfrom . import hook", "own/setup.py")
    run.write("\nsys.hook = 1", "own/hook.py")
    run(f"\n{before}\nimport heavy{REPORT}", "--fast").printed(f"False {saw}")


def test_harmless_statements_do_not_stop_it(run):
    run.library("heavy", HEAVY)
    run.write("\nimport heavy", "own.py")
    before = """
import dataclasses, logging, pathlib
spawnsafe.install(fast=True)
os.environ.setdefault("LEVEL", "early")
sys.path.insert(0, str(pathlib.Path(__file__).resolve().parent))
log = logging.getLogger(__name__)
try:
    import missing
except ImportError:
    missing = None
@dataclasses.dataclass(frozen=True)
class Options:
    size: int = 2 * 3
from own import heavy
print(end="")"""
    run(before + REPORT, "--fast").printed("True later False 30 None").quietly()


def test_it_says_what_holds_a_large_package_back(run):
    run.library("heavy", HEAVY + "sys.modules.update({f'heavy.part{n}': os for n in range(100)})")
    run(f"\nsys.hook = 1\nimport heavy{REPORT}", "--fast").said("imports heavy for itself", "program.py:2")


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("threading.Thread(target=time.sleep, args=(60,), daemon=True).start()", "starts threads"),
        ("LOG = open('heavy.log', 'a')", "leaves a file"),
        ("import tempfile; SCRATCH = tempfile.TemporaryDirectory()", "makes a temporary"),
        ("import random; random.seed(7)", "seeds the generator of random"),
        pytest.param(
            "import numpy.random as r; r.seed(7)",
            "seeds the generator of numpy",
            marks=pytest.mark.needs("numpy"),
        ),
    ],
)
def test_only_the_package_at_fault_and_those_after_it_are_left_out(run, fault, why):
    for name, source in {"first": "import random; random.random()", "faulty": fault, "last": ""}.items():
        run.library(name, f"\nIMPORTER = os.getpid()\n{source}")
    outcome = run(
        """
        import first, faulty, last
        def work():
            print(*(each.IMPORTER != os.getpid() for each in (first, faulty, last)))
        if __name__ == "__main__":
            for _ in range(2):
                (worker := mp.Process(target=work)).start()
                worker.join()
        """,
        "--fast",
    ).printed(*["True False False"] * 2)
    assert outcome.said(f"imports faulty for itself, because that import {why}").err.count("spawnsafe:") == 1


def test_variables_are_as_the_imports_and_the_parent_leave_them(run):
    run.library("heavy", "\nIMPORTER = os.getpid()\nos.putenv('RAW', 'raw')\nos.environ['SET'] = 'package'")
    run(
        """
        import heavy
        def work():
            os.system(f"echo {heavy.IMPORTER != os.getpid()} $RAW $SET $PARENTS")
        if __name__ == "__main__":
            for step in "ab":
                os.putenv("PARENTS", step)
                (worker := mp.Process(target=work)).start()
                worker.join()
                os.environ["SET"] = os.environ["RAW"] = "parent"
        """,
        "--fast",
    ).printed("True raw package a", "True raw package b")


@pytest.mark.needs("numpy")
def test_a_packages_own_generators_are_seeded_or_not_as_it_chose(run):
    run.library("heavy", "\nfrom numpy.random import default_rng as new\nDICE = new(), new(7)")
    run(
        """
        import heavy
        def draw(_):
            return [each.random() for each in heavy.DICE]
        if __name__ == "__main__":
            with mp.Pool(1, maxtasksperchild=1) as pool:
                print([len(set(each)) for each in zip(*pool.map(draw, range(3), chunksize=1))])
        """,
        "--fast",
    ).printed("[3, 1]").quietly()


@pytest.mark.needs("pandas", "pyarrow")
def test_pandas_and_pyarrow_are_preloaded(run):
    run.library("heavy", "\nimport pandas, pyarrow\nIMPORTER = os.getpid()")
    run(
        """
        import heavy
        def work(frame):
            total = heavy.pyarrow.table(frame)["x"].to_numpy().sum() + frame.eval("x + x").sum()
            print(heavy.IMPORTER != os.getpid(), total, "JE_ARROW_MALLOC_CONF" in os.environ)
        if __name__ == "__main__":
            mp.Process(target=work, args=(heavy.pandas.DataFrame({"x": [1] * 100_000}),)).start()
        """,
        "--fast",
    ).printed("True 300000 False").quietly()


def test_one_template_serves_every_test_under_pytest(run):
    run.library("heavy", "\nIMPORTER = os.getpid()")
    source = """
        import heavy, pytest
        def work():
            sys.exit(heavy.IMPORTER == os.getpid())
        @pytest.mark.parametrize("step", "ab")
        def test_it(step):
            (worker := mp.get_context("spawn").Process(target=work)).start()
            worker.join()
            assert worker.exitcode == 0
    """
    command = "-m", "spawnsafe", "run", "--fast", "-m", "pytest", "-s", run.write(source, "test_it.py")
    outcome = run.python(*command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).quietly()
    assert outcome.code == 0, outcome.out


def test_a_test_of_the_arguments_is_followed(run):
    for name in ("heavy", "other"):
        run.library(name, HEAVY)
    source = "\nif sys.argv[1:] == ['x']:\n    import heavy\nelse:\n    import other"
    run(source + REPORT, "--fast", args=["x"]).printed("True later False 30 None")
