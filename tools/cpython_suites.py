"""Runs CPython's own multiprocessing tests with and without spawnsafe, and compares them test by test.

Usage: python tools/cpython_suites.py [explain] [fix] [fast]

It needs a Python that ships its `test` package. It fails on any difference that docs/testing.md
does not account for.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

SUITES = ["test_multiprocessing_spawn", "test_multiprocessing_forkserver", "test_concurrent_futures"]
LAUNCHERS = {
    "plain": [],
    "explain": ["-m", "spawnsafe", "run"],
    "fix": ["-m", "spawnsafe", "run", "--fix"],
    "fast": ["-m", "spawnsafe", "run", "--fast"],
}
MANUAL = Path(__file__).parent.parent / "docs" / "testing.md"


def attempt(mode, suite):
    """The outcomes by test, or None if the run hung."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        options = ["--timeout", "400", "--junit-xml", results]  # seconds for a whole file of tests
        command = [sys.executable, *LAUNCHERS[mode], "-m", "test", *options, suite]
        with open(log := Path(folder, "log"), "wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            (process := subprocess.Popen(command, cwd=folder, start_new_session=True, **streams)).wait()
        if results.exists():
            return {case.get("name"): outcome(case) for case in ElementTree.parse(results).iter("testcase")}
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        print(f"{mode}: {suite} hung\n{log.read_text(errors='replace').rpartition('Timeout')[2]}", flush=True)
        return None


def run(mode, suite):
    """Plain 3.13.0's executor now and then deadlocks at shutdown, so a hang is shown and tried again."""
    return next(filter(None, (attempt(mode, suite) for _ in range(3))), {})


def outcome(case):
    tags = {child.tag for child in case}
    return "failed" if tags & {"error", "failure"} else "skipped" if "skipped" in tags else "passed"


def accounted_for(mode):
    rows = re.findall(r"^\| (`test_.*?) \| (.*?) \|", MANUAL.read_text(encoding="utf-8"), re.MULTILINE)
    return {
        name for names, modes in rows if mode in modes or "all" in modes for name in re.findall(r"\w+", names)
    }


def compare(modes, suite):
    """Prints the suite's differences, and returns how many of them are new."""
    with ThreadPoolExecutor(len(LAUNCHERS)) as threads:  # the tests mostly sleep
        plain, *others = threads.map(lambda mode: run(mode, suite), ["plain", *modes])
    summary, surprises = [suite], 0
    for mode, results in zip(modes, others, strict=True):
        expected = accounted_for(mode)
        differing = sorted(name for name in {*plain, *results} if plain.get(name) != results.get(name))
        summary.append(
            f"{mode}: {len(results)} tests, {len(differing)} differ from plain Python's {len(plain)}"
        )
        for name in differing:
            known = name.rpartition(".")[2] in expected
            surprises += not known
            summary.append(
                f"  {'known' if known else 'NEW  '} {name}: {plain.get(name)} -> {results.get(name)}"
            )
    print("\n".join(summary), flush=True)
    return surprises


def main(modes):
    return int(sum(compare(modes, suite) for suite in SUITES) > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["explain", "fix", "fast"]))
