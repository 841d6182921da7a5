"""The template's own side: warming up, and making each fork of it look like a spawned process."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import pickle
import socket
import sys
import weakref
from multiprocessing import forkserver
from types import FunctionType, SimpleNamespace

from spawnsafe.fast import environment, fast_exit, fork_safety, library_threads
from spawnsafe.fast.randomness import Generators

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FDS_PER_MESSAGE = 250

_writes = environment.Writes()
_generators = Generators()
_descriptors: list[int] = []


class WarmUpReport:
    """What a template tells its parent once it has imported its modules, or has met one that it must not."""

    def __init__(self) -> None:
        self.imported = 0  # how many of the modules it has imported safely
        self.fault: str | None = None  # what importing the next one does
        self.packages: set[str] = set()  # all that it has loaded
        self.reads = environment.Reads()


class Inherited:
    """A descriptor of the parent's."""

    def __init__(self, index: int) -> None:
        self.index = index

    def detach(self) -> int:
        if not _descriptors:
            with socket.socket(fileno=forkserver.get_inherited_fds()[0]) as source:  # type: ignore[index]
                source.setblocking(True)
                while fds := socket.recv_fds(source, 1, FDS_PER_MESSAGE)[1]:
                    _descriptors.extend(fds)
        return _descriptors[self.index]


def _import(name: str) -> None:
    """As an import statement does, so that the last part may be an attribute."""
    module, _, last = name.rpartition(".")
    __import__(module or last, fromlist=[last] if module else [])


def _import_all(modules: list[str], report: WarmUpReport) -> None:
    """Imports the modules one by one, as far as that leaves the template safe to fork."""
    files, before = fork_safety.open_files(), set(sys.modules)
    with (
        library_threads.without_allocator_thread(),
        _writes.noting(),
        report.reads.noting(),
        _generators.noting(),
        fork_safety.temporary_files() as temporary,
    ):
        for name in modules:
            if name not in sys.modules:
                library_threads.resume()
                _import(name)
                library_threads.pause()
                report.fault = fork_safety.reason_unsafe(files, before, temporary)
                if seeded := _generators.seeded_global():
                    report.fault = f"seeds the generator of {seeded}"
                if report.fault:
                    return
            report.imported += 1
    report.packages = {name for name in sys.modules if "." not in name}


def _report_real_parent() -> None:
    """Makes `os.getppid()` in a worker give the process that started it, for as long as that lives.

    The template exits with that process, and a worker then has a new parent, as a watchdog expects.
    """
    template, parent, original = os.getpid(), os.getppid(), os.getppid

    def getppid() -> int:
        return parent if (pid := original()) == template else pid

    # Without our globals, which `os` would keep alive past the orderly part of a teardown.
    bare = functools.wraps(original)(FunctionType(getppid.__code__, {}, closure=getppid.__closure__))
    os.getppid = sys.modules["posix"].getppid = bare  # type: ignore[attr-defined]


def _patch_exits() -> None:
    """Lets the template end without a teardown, and its workers as spawned ones do."""
    template, serve = os.getpid(), forkserver.main

    def main(*args: Any, **kwargs: Any) -> None:
        try:
            serve(*args, **kwargs)
        except SystemExit:
            if os.getpid() != template:
                raise
        _end_template()

    forkserver.main = main
    forkserver.os = SimpleNamespace(**{**vars(os), "_exit": fast_exit.end_worker})  # type: ignore[attr-defined]
    forkserver.atexit = SimpleNamespace(_clear=int, _run_exitfuncs=int, register=id)  # type: ignore[attr-defined]


def _end_template() -> None:
    atexit._run_exitfuncs()
    os._exit(0)  # it has nothing worth the time of tearing it down


def warm_up(configure: object, modules: list[str], argv: list[str], answer: int) -> None:
    """Imports the modules, and writes a report to `answer`. It ends the process unless that is all good."""
    sys.argv, report = argv, WarmUpReport()
    _report_real_parent()
    gc.disable()
    try:
        _import_all(modules, report)
    except (Exception, SystemExit) as error:
        report.fault = f"raises {type(error).__name__} on its own"
    except KeyboardInterrupt:
        os._exit(1)
    try:
        with open(answer, "wb") as file:
            pickle.dump(report, file)
    except BrokenPipeError:
        os._exit(1)
    if report.fault:
        _end_template()
    # What every worker imports, whatever it does.
    import multiprocessing.pool
    import multiprocessing.queues
    import multiprocessing.synchronize  # noqa: F401
    import pkgutil  # noqa: F401

    import spawnsafe.fast.payload_reader
    import spawnsafe.hooks.start.worker
    import spawnsafe.kinds.classify
    import spawnsafe.state.worker  # noqa: F401

    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    fast_exit.survey_template()
    gc.freeze()  # or each worker's collector would touch, and so copy, every page
    gc.enable()
    _patch_exits()


def become_worker(streams: dict[int, Inherited], variables: dict[str, str]) -> None:
    """Gives a fresh fork of the template what a spawned process would have inherited, or drawn itself."""
    server: Any = forkserver._forkserver
    os.close(server._forkserver_alive_fd)  # only the parent keeps the template alive
    server._forkserver_alive_fd = server._forkserver_address = None
    for number, inherited in streams.items():
        os.dup2(fd := inherited.detach(), number)
        os.close(fd)
    if sys.stdout and hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    _writes.repeat_over(variables)
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False  # what the imports made is shared, and is the template's to clean up
    _generators.seed_afresh()
    library_threads.resume()
