"""Most tests run a small program in a fresh interpreter, since a repair is proven only in a real child."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import textwrap
import uuid
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from spawnsafe.system import said, stop

METHODS = multiprocessing.get_all_start_methods()
PRELUDE = "import multiprocessing as mp, os, sys, threading, time, spawnsafe"
WAITING = Path(__file__).parent / "programs" / "waiting.py"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def printed(self, *lines):
        assert (self.code, self.out.splitlines()) == (0, list(lines)), self.err
        return self

    def said(self, *texts):
        for text in texts:
            assert text in self.err, self.err
        return self

    def stopped(self, *texts):
        assert self.code != 0, self.out + self.err
        return self.said("spawnsafe:", *texts)

    def quietly(self):
        assert self.err == ""
        return self


def survivors(mark):
    def is_marked(process):
        with suppress(psutil.Error):
            return process.status() != psutil.STATUS_ZOMBIE and process.environ().get("TEST_MARK") == mark

    return list(filter(is_marked, psutil.process_iter()))


class Runner:
    """Runs programs in a folder of their own.

    A `source` is either a program's text, or the name of a file in the `programs` folder beside the test.
    """

    def __init__(self, folder, programs):
        self.folder, self.programs, self.mark = folder, programs, uuid.uuid4().hex
        self.site_packages = folder / "site-packages"  # first on the path, once it exists

    def write(self, source, name="program.py"):
        """A file is copied as it is. Text gets the usual imports as line 1, so its first line is line 2."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        if source.endswith(".py") and "\n" not in source:
            shutil.copyfile(self.programs / source, path)
            shutil.copy(WAITING, path.parent)
        else:
            path.write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")
        return name

    def library(self, name, source):
        """Writes a module that counts as an installed package, not as part of the program."""
        self.write(source, self.site_packages / f"{name}.py")

    def place_of(self, text):
        """The first line of the program that holds the text, as a report names it."""
        lines = (self.folder / "program.py").read_text(encoding="utf-8").splitlines()
        return next(f"program.py:{number}" for number, line in enumerate(lines, 1) if text in line)

    def start(self, *arguments, env=None, **options):
        environment = {**os.environ, "TEST_MARK": self.mark, "PYTHONIOENCODING": "utf-8", **(env or {})}
        if self.site_packages.exists():
            path = [str(self.site_packages), environment.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-u", *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, encoding="utf-8", **pipes | options
        )

    def python(self, *arguments, stdin="", timeout=90, **options):
        process = self.start(*arguments, **options)
        try:
            out, err = process.communicate(stdin, timeout=timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            raise
        return Outcome(process.returncode, out, err)

    def __call__(self, source, *flags, args=(), method="spawn", **options):
        """Under `spawnsafe run`. TEST_FLAGS=--fast runs the whole suite in fast mode."""
        if method not in METHODS:
            pytest.skip(f"no {method} on this platform")
        flags = (*os.environ.get("TEST_FLAGS", "").split(), *flags, "--start-method", method)
        return self.python("-m", "spawnsafe", "run", *flags, self.write(source), *args, **options)

    def plainly(self, source, *arguments, **options):
        return self.python(self.write(source), *arguments, **options)

    def assert_no_survivors(self):
        _, left = psutil.wait_procs(survivors(self.mark), timeout=5)
        left = [process for process in survivors(self.mark) if process in left]
        for process in left:
            process.kill()
        assert not left


@pytest.fixture
def run(tmp_path, request, monkeypatch):
    if request.node.get_closest_marker("unmeasured"):
        for name in ("COVERAGE_PROCESS_CONFIG", "COVERAGE_FILE"):
            monkeypatch.delenv(name, raising=False)
    runner = Runner(tmp_path, request.path.parent / "programs")
    yield runner
    runner.assert_no_survivors()


@pytest.fixture
def stops(monkeypatch):
    """For a test that uses a placeholder in this process or its worker, which would fail pytest's own run.

    It gives the function that returns the report of that use.
    """
    monkeypatch.setattr(stop, "_interrupt", lambda *arguments: None)
    yield said.stop
    said.leave_stop("")


@pytest.fixture(params=[method for method in METHODS if method != "fork"])
def afresh(request):
    """The start methods under which a worker imports the program for itself."""
    return request.param


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for package in mark.args:
            if os.environ.get("TEST_SKIPS_NOTHING") is None and not find_spec(package):
                pytest.skip(f"{package} is not installed")
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")
