"""The checks that take too long for every commit. docs/testing.md says what each needs."""

from pathlib import Path

import nox

ROOT = Path(__file__).parent
FLAGS = ("", "--fast")
nox.options.sessions = ["lint", "tests", "wheel"]


@nox.session
def lint(session):
    session.install("-e", ".[lint]")
    for command in ("ruff check .", "ruff format --check .", "mypy", "lint-imports"):
        session.run(*command.split())


@nox.session(python=["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"], venv_backend="micromamba")
def tests(session):
    session.install(".[test-light]")
    for flags in FLAGS:
        session.run("pytest", "-n", "auto", *session.posargs, env={"TEST_FLAGS": flags})


@nox.session
@nox.parametrize(
    ("python", "requirements"),
    [("3.11", ["torch==2.0.1", "numpy<2"]), ("3.15", ["torch", "numpy"])],
    ids=["oldest", "newest"],
)
def torch(session, requirements):
    session.install(".[test]", *requirements)
    session.run("pytest", "-n", "auto", "-k", "torch or tensor or array or loader", *session.posargs)


@nox.session
def wheel(session):
    folder = Path(session.create_tmp()).resolve()
    session.run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ".")
    session.install(*map(str, folder.glob("spawnsafe-*.whl")))
    session.chdir(folder)
    session.run("spawnsafe", "run", "--fix", ROOT / "examples" / "model_server.py")
    session.run("python", ROOT / "examples" / "model_server.py", env={"SPAWNSAFE": "fix"})


@nox.session
def launchers(session):
    session.install(".[test,torch]", "pytorch-lightning", "pyinstaller")
    session.run("pytest", "tools/test_launchers.py", *session.posargs)


@nox.session(python="3.13")
def cpython(session):
    session.install(".")
    session.run("python", "tools/cpython_suites.py", *session.posargs)


@nox.session(python="3.11")
def projects(session):
    session.run("python", "tools/real_projects.py", *session.posargs)


@nox.session
def windows(session):
    """conda-forge's Windows Python has no working pip under Wine, so packages are installed from outside."""
    folder = Path(session.create_tmp()).resolve()
    python = folder / "python"
    create = "micromamba create --quiet --yes --platform win-64 --channel conda-forge python=3.12 --prefix"
    session.run(*create.split(), python, external=True)
    (python / "DLLs" / "_wmi.pyd").unlink()  # it crashes Wine 8, and `platform` does without it
    session.run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ".")
    foreign = "--upgrade --platform win_amd64 --python-version 3.12 --only-binary :all: colorama".split()
    packages = [f"{wheel}[test]" for wheel in folder.glob("spawnsafe-*.whl")]
    session.install("--target", str(python / "Lib" / "site-packages"), *foreign, *packages)
    wine = {"WINEPREFIX": str(folder / "wine"), "WINEDEBUG": "-all"}
    session.run("wine", "winecfg", "-v", "win10", env=wine, external=True)
    for flags in FLAGS:
        # Through pipes, as Windows Python does not start with a Unix file for a standard stream.
        pytest = 'set -o pipefail; wine "$0" -m pytest -n 2 "$@" </dev/null 2>&1 | cat'
        arguments = python / "python.exe", *session.posargs
        session.run("bash", "-c", pytest, *arguments, env={**wine, "TEST_FLAGS": flags}, external=True)
