"""Runs real projects' multiprocessing tests under spawn, with and without spawnsafe, and compares them.

It fails if a test that passes under plain Python does not pass in a mode. It needs POSIX and Python 3.11.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

# By name: the version, then the arguments of each pytest run.
PROJECTS = {
    "loguru": (
        "0.4.0",
        "tests/test_multiprocessing.py tests/test_coroutine_sink.py::test_complete_with_sub_processes",
    ),
    "pebble": (  # each file sets the start method when it is imported
        "4.4.1",
        "test/test_concurrent_process_spawn.py",
        "test/test_process_pool_spawn.py",
        "test/test_concurrent_process_forkserver.py",
        "test/test_process_pool_forkserver.py",
    ),
    "tqdm": (  # its own settings make warnings errors
        "4.64.1",
        "tests/tests_concurrent.py tests/tests_synchronisation.py tests/tests_tqdm.py"
        " -k 'process_map or imap or rlock_creation or threading' -W error",
    ),
    "aiomultiprocess": ("0.9.1", "aiomultiprocess/tests/core.py aiomultiprocess/tests/pool.py"),
    "fasteners": (
        "0.19",
        "tests/test_process_lock.py tests/test_reader_writer_lock.py"
        " -k 'acquire_release or interprocess or upon_crash or no_concurrent_writers'",
    ),
    "joblib": (
        "1.4.2",
        "joblib/test/test_parallel.py joblib/test/test_store_backends.py"
        " -k '(dispatch_multiprocessing or error_capture or parallel_pickling or timeout_fail"
        " or concurrency_safe_write or batching_auto_subprocesses or reuse_workers) and not threading'",
    ),
    "logbook": ("1.5.3", "tests/test_queues.py -k 'multi_processing or subscriber_group'"),
    "portalocker": ("2.8.2", "portalocker_tests/tests.py -k processes"),
}
# Tests that assert what docs/differences.md says that --fix changes.
DIFFERENT_WHEN_FIXED = {
    # It expects a worker with a local function for its target not to start. That function is carried.
    "aiomultiprocess.tests.core.CoreTest.test_spawn_method",
}
REQUIREMENTS = ["diskcache==5.6.3", "more-itertools==10.2.0", "pytest==7.4.4", "pytest-timeout==2.3.1"]
# `set_start_method` would make a project's own call to it fail.
PLAIN = """
import multiprocessing, runpy
multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
runpy.run_module("pytest", run_name="__main__", alter_sys=True)
"""
MODES = {"explain": [], "fix": ["--fix"], "fast": ["--fix", "--fast"]}
TEST_SECONDS, RUN_SECONDS = 20, 180


def pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments], check=True)


def install(work, source):
    """The Python of an environment that has the tests' requirements, and spawnsafe as it is in `source`."""
    python = work / "venv" / "bin" / "python"
    if not python.exists():
        venv.create(work / "venv", with_pip=True, symlinks=True)
    with tempfile.TemporaryDirectory() as copy:  # a build in place would pick up an earlier build's files
        for name in ("spawnsafe", "tools"):  # the build backend is among the tools
            shutil.copytree(source / name, Path(copy, name))
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(source / name, copy)
        pip(python, "install", copy, *REQUIREMENTS)
    return python


def fetch(python, work, name, version):
    """The folder of the project's unpacked sdist."""
    folder = work / f"{name}-{version}"
    if not any(folder.glob("*/PKG-INFO")):
        pip(python, "download", "--no-deps", "--no-binary", name, "--dest", folder, f"{name}=={version}")
        shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder, filter="data")
    return next(folder.glob("*/PKG-INFO")).parent


def stop(process):
    """Ends a run's process group. The resource tracker ignores SIGTERM, and so has a moment to clean up."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        for _ in range(10):
            time.sleep(0.05)
            process.poll()
            os.killpg(process.pid, 0)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def passing(python, folder, selection, mode):
    """The tests that pass in one pytest run. Its output is added to the mode's log, beside the sdist."""
    if mode == "plain":
        launcher = ["-c", PLAIN, "-p", "no:spawnsafe"]
    else:
        launcher = ["-m", "spawnsafe", "run", *MODES[mode], "--start-method", "spawn", "-m", "pytest"]
    with tempfile.TemporaryDirectory() as temporary, open(folder.parent / f"{mode}.log", "ab") as log:
        results = Path(temporary, "results.xml")
        options = ["-o", "addopts=", "--tb=short", f"--timeout={TEST_SECONDS}", f"--junit-xml={results}"]
        options += [f"--rootdir={folder}"]  # or the tests are named from this repository's root
        process = subprocess.Popen(
            [python, *launcher, *options, *shlex.split(selection)],
            cwd=folder,
            env={**os.environ, "TMPDIR": temporary},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            process.wait(RUN_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"  {mode}: {selection} hung", flush=True)
            return set()
        finally:
            stop(process)
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    names = {case: f"{case.get('classname')}.{case.get('name')}" for case in cases}
    others = {names[case] for case in cases if {tag.tag for tag in case} & {"error", "failure", "skipped"}}
    return set(names.values()) - others


def compare(python, folder, selections, modes):
    """The tests that pass plain, and by mode those of them that do not pass in either of two tries."""
    for log in folder.parent.glob("*.log"):
        log.unlink()
    plain, lost = set(), {mode: set() for mode in modes}
    for selection in selections:
        expected = passing(python, folder, selection, "plain")
        if not expected:
            sys.exit(f"no test of {selection} passes plain: see {folder.parent / 'plain.log'}")
        plain |= expected
        for mode in modes:
            missing = expected - passing(python, folder, selection, mode)
            if "--fix" in MODES[mode]:
                missing -= DIFFERENT_WHEN_FIXED
            if missing:  # the whole run again, as a test may fail only after those before it
                missing -= passing(python, folder, selection, mode)
            lost[mode] |= missing
    return plain, lost


def row(name, *cells):
    print(f"{name:<30}" + "".join(f"{cell:>9}" for cell in cells), flush=True)


def main():
    root = Path(__file__).parent.parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", help=f"all by default: {', '.join(PROJECTS)}")
    parser.add_argument("--mode", action="append", choices=MODES, help="all by default; fast is --fix --fast")
    parser.add_argument(
        "--work", type=Path, default=root / ".nox" / "real-projects", help="keeps downloads and logs"
    )
    parser.add_argument("--source", type=Path, default=root, help="the checkout of spawnsafe to test")
    options = parser.parse_args()
    if unknown := set(options.projects) - set(PROJECTS):
        parser.error(f"unknown project: {', '.join(sorted(unknown))}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the current run is stopped too
    work, modes = options.work.resolve(), options.mode or list(MODES)
    python = install(work, options.source)
    names = options.projects or PROJECTS
    folders = {name: fetch(python, work, name, PROJECTS[name][0]) for name in names}
    regressions = []
    print("Tests that pass plain, and how many of them each mode loses:")
    row("project", "plain", *modes, "seconds")
    for name, folder in folders.items():
        version, *selections = PROJECTS[name]
        start = time.monotonic()
        plain, lost = compare(python, folder, selections, modes)
        row(f"{name} {version}", len(plain), *map(len, lost.values()), round(time.monotonic() - start))
        for mode, tests in lost.items():
            if tests:
                heading = f"\n{name}, {mode}: see {folder.parent / mode}.log"
                regressions.append("\n  ".join([heading, *sorted(tests)]))
    print("\n".join(regressions) or "No regressions.")
    return int(bool(regressions))


if __name__ == "__main__":
    sys.exit(main())
