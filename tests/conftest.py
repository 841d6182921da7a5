"""Most tests run a small program in a fresh interpreter, since a repair is proven only in a real child."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
import uuid
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec

import psutil
import pytest

METHODS = multiprocessing.get_all_start_methods()
PRELUDE = "import multiprocessing as mp, os, sys, threading, time, spawnsafe"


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


class Workshop:
    def __init__(self, folder):
        self.folder, self.mark = folder, uuid.uuid4().hex

    def write(self, source, name="program.py"):
        """Line 1 is the usual imports, so the source's first line is line 2."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")
        return name

    def start(self, *arguments, env=None, **options):
        environment = {**os.environ, "TEST_MARK": self.mark, "PYTHONIOENCODING": "utf-8", **(env or {})}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-u", *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, encoding="utf-8", **pipes | options
        )

    def python(self, *arguments, stdin="", timeout=90, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(stdin, timeout=timeout)
        return Outcome(process.returncode, out, err)

    def __call__(self, source, *flags, method="spawn", **options):
        """Under `spawnsafe run`. TEST_FLAGS=--fast runs the whole suite in fast mode."""
        if method not in METHODS:
            pytest.skip(f"no {method} on this platform")
        flags = (*os.environ.get("TEST_FLAGS", "").split(), *flags, "--start-method", method)
        return self.python("-m", "spawnsafe", "run", *flags, self.write(source), **options)

    def plainly(self, source, *arguments, **options):
        return self.python(self.write(source), *arguments, **options)

    def assert_no_survivors(self):
        _, left = psutil.wait_procs(survivors(self.mark), timeout=5)
        left = [process for process in survivors(self.mark) if process in left]
        for process in left:
            process.kill()
        assert not left


@pytest.fixture
def run(tmp_path):
    workshop = Workshop(tmp_path)
    yield workshop
    workshop.assert_no_survivors()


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
