"""The template's own side: warming up, and making each fork of it look like a spawned process."""

from __future__ import annotations

import gc
import os
import selectors
import socket
import sys
import weakref
from multiprocessing import connection, forkserver
from types import SimpleNamespace

from spawnsafe.fast.payload import bulk_reader
from spawnsafe.fast.preload import preloading
from spawnsafe.fast.template import fast_exit, fork_safety, library_threads
from spawnsafe.fast.template.randomness import Generators
from spawnsafe.system import parent_pid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_SERVERS_FDS = 4
_PATIENCE = 60  # seconds that a template which is started early waits to be used

_generators = Generators()


def _orders(parent: connection.Connection) -> Iterator[str]:
    """The modules to import. The parent may name them as it comes to them, and ends with None."""
    while True:
        try:
            if not parent.poll(_PATIENCE):
                preloading.end()
            modules = parent.recv()
        except (EOFError, OSError):
            preloading.end()
        if modules is None:
            return
        yield from modules


def _import_all(modules: Iterator[str], argv: list[str]) -> preloading.WarmUpReport:
    """Imports the modules as far as that leaves the template safe to fork."""

    def load(name: str) -> str | None:
        library_threads.resume()
        preloading.import_module(name)
        library_threads.pause()
        if seeded := _generators.seeded_global():
            return f"seeds the generator of {seeded}"
        return fork_safety.reason_unsafe(files, temporary)

    files = fork_safety.open_files()
    with (
        library_threads.without_allocator_thread(),
        _generators.noting(),
        fork_safety.temporary_files() as temporary,
    ):
        return preloading.import_all(modules, argv, load)


def _patch_exits() -> None:
    """Lets the template end without a teardown, and its workers as spawned ones do."""
    template, serve = os.getpid(), forkserver.main

    def main(*args: Any, **kwargs: Any) -> None:
        try:
            serve(*args, **kwargs)
        except SystemExit:
            if os.getpid() != template:
                raise
        preloading.end()

    forkserver.main = main
    forkserver.os = SimpleNamespace(**{**vars(os), "_exit": fast_exit.end_worker})  # type: ignore[attr-defined]
    forkserver.atexit = SimpleNamespace(_clear=int, _run_exitfuncs=int, register=id)  # type: ignore[attr-defined]


def _patch_requests(channel: connection.Connection) -> None:
    """After the server's own descriptors come a socket with the worker's, and the files of the bulks."""
    server: Any = forkserver
    reduction, source = server.reduction, -1

    def recvfds(*args: Any) -> list[int]:
        nonlocal source
        fds: list[int] = reduction.recvfds(*args)
        source, *bulks = fds[_SERVERS_FDS:]
        for fd in bulks:
            bulk_reader.load(fd)
            os.close(fd)
        return fds[: _SERVERS_FDS + 1]

    def fork() -> int:
        if (pid := os.fork()) == 0:
            channel.close()
            with socket.socket(fileno=source) as parent:
                parent.setblocking(True)
                while fds := socket.recv_fds(parent, 1, preloading.FDS_PER_MESSAGE)[1]:
                    preloading.descriptors += fds
        return pid

    server.reduction, server.os.fork = SimpleNamespace(**{**vars(reduction), "recvfds": recvfds}), fork


def _patch_waiting(channel: connection.Connection) -> None:
    """The server also waits for the keys of bulks that its parent no longer has."""

    class Selector(selectors.PollSelector):
        def __init__(self) -> None:
            super().__init__()
            self.register(channel, selectors.EVENT_READ)

        def select(self, timeout: float | None = None) -> list[Any]:
            ready = super().select(timeout)
            others = [each for each in ready if each[0].fileobj is not channel]
            if len(others) < len(ready):
                try:
                    bulk_reader.unload(channel.recv())
                except (EOFError, OSError):
                    self.unregister(channel)
            return others

    forkserver.selectors = SimpleNamespace(**{**vars(selectors), "DefaultSelector": Selector})  # type: ignore[attr-defined]


def warm_up(configure: object, argv: list[str], channel: int) -> None:
    """Imports what the parent asks for, and reports. It ends the process unless that is all good."""
    output = preloading.HeldOutput()
    parent_pid.look_past(os.getpid(), os.getppid())
    gc.disable()
    os.set_inheritable(channel, False)
    parent = connection.Connection(channel)
    report = _import_all(_orders(parent), argv)
    try:
        parent.send(report)
        if report.fault or not parent.recv():  # whether it is used
            preloading.end()
    except (EOFError, OSError, KeyboardInterrupt):
        preloading.end()
    output.release()
    # What every worker imports, whatever it does.
    import multiprocessing.pool
    import multiprocessing.queues
    import multiprocessing.synchronize  # noqa: F401
    import pkgutil  # noqa: F401

    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    fast_exit.survey_template()
    gc.freeze()  # or each worker's collector would touch, and so copy, every page
    gc.enable()
    _patch_exits()
    _patch_requests(parent)
    _patch_waiting(parent)


def become_worker(streams: dict[int, preloading.Inherited], variables: dict[str, str]) -> None:
    """Gives a fresh fork of the template what a spawned process would have inherited, or drawn itself."""
    server: Any = forkserver._forkserver
    os.close(server._forkserver_alive_fd)  # only the parent keeps the template alive
    server._forkserver_alive_fd = server._forkserver_address = None
    for number, inherited in streams.items():
        os.dup2(fd := inherited.detach(), number)
        os.close(fd)
    if sys.stdout and hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    preloading.writes.repeat_over(variables)
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False  # what the imports made is shared, and is the template's to clean up
    _generators.seed_afresh()
    library_threads.resume()
