"""Starts workers from a template: a private fork server that has imported their heavy packages."""

from __future__ import annotations

import io
import os
import pickle
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing import connection, context, forkserver, popen_forkserver, reduction, spawn, util
from types import FunctionType, SimpleNamespace

from spawnsafe.fast import environment, fork_safety
from spawnsafe.fast.template_server import FDS_PER_MESSAGE, Inherited, WarmUpReport, become_worker, warm_up
from spawnsafe.hooks.start import boot_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Template:
    def __init__(self, modules: list[str]) -> None:
        self.modules = modules
        self._environment = environment.current()
        self._settings = fork_safety.process_settings(), spawn.get_executable()
        self.server: Any = forkserver.ForkServer()
        self.server.set_forkserver_preload([])
        reader, writer = os.pipe()
        with open(reader, "rb") as answer:
            with open(writer, "wb"):
                self._launch(modules, writer)
            util.Finalize(None, self.stop, exitpriority=-50)  # after the workers have been joined
            report = answer.read()
        self.report: WarmUpReport = pickle.loads(report) if report else WarmUpReport()
        if not report:
            self.report.fault = "ends the process, or one of the imports after it does"
        if self.report.fault:
            self.stop()

    def _launch(self, modules: list[str], answer: int) -> None:
        """Starts the template, on a socket that only this process can reach.

        Python 3.10.8 would choose an abstract address, which is open to every local user (CVE-2022-42919).
        Ours is made in a private folder, which is then removed, so that even SIGKILL leaves nothing on disk.
        """

        def spawn_server(path: bytes, args: list, passfds: list[int]) -> int:
            command = boot_code.before_command(args, warm_up, modules, sys.argv, answer)
            return util.spawnv_passfds(path, command, [*passfds, answer])

        with tempfile.TemporaryDirectory(prefix="spawnsafe-") as folder, ExitStack() as cleanup:
            cleanup.callback(os.close, fd := os.open(folder, os.O_PATH))
            address = f"/proc/self/fd/{fd}/socket"  # short, however long the folder's path is
            # The server's own method takes neither as an argument, so it is run with other globals.
            method = forkserver.ForkServer.ensure_running
            replaced = {
                "util": SimpleNamespace(**vars(util) | {"spawnv_passfds": spawn_server}),
                "connection": SimpleNamespace(**vars(connection) | {"arbitrary_address": lambda _: address}),
            }
            FunctionType(method.__code__, method.__globals__ | replaced)(self.server)
            self._socket = os.open(address, os.O_PATH)
            self.server._forkserver_address = f"/proc/self/fd/{self._socket}"

    def is_alive(self) -> bool:
        try:
            return (
                os.waitid(os.P_PID, self.server._forkserver_pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
            )
        except (ChildProcessError, TypeError):
            return False

    def reason_unusable(self) -> str | None:
        if name := self.report.reads.first_changed(self._environment):
            return f"{name} has changed since the template's packages read it"
        if (fork_safety.process_settings(), spawn.get_executable()) != self._settings:
            return "this process's user, limits, signals or CPUs have changed since the template started"
        return None if self.is_alive() else "the template has died"

    def start(self, process: Any, method: str) -> Popen:
        return Popen(process, self, method)

    def let_go(self) -> int | None:
        """Closes our end of the template's pipe, and returns its pid.

        The template exits once nobody holds the other end of this pipe.
        """
        pid, self.server._forkserver_pid = self.server._forkserver_pid, None
        if pid is not None:
            os.close(self.server._forkserver_alive_fd)
        return pid

    def stop(self) -> None:
        if pid := self.let_go():
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)


class Popen(popen_forkserver.Popen):
    DupFd = Inherited  # type: ignore[assignment]
    method: str  # type: ignore[misc]
    _fds: list[int]

    def __init__(self, process: Any, template: Template, method: str) -> None:
        self._template, self.method = template, method
        super().__init__(process)

    def worker_setup(self) -> Callable[[], None]:
        """What the worker calls first, to get this process's standard streams and environment."""
        numbers = (fd for fd in (0, 1, 2) if os.path.exists(f"/proc/self/fd/{fd}"))
        return partial(
            become_worker,
            {fd: self.DupFd(self.duplicate_for_child(fd)) for fd in numbers},
            environment.current(),
        )

    def _launch(self, process: Any) -> None:
        buffer = io.BytesIO()
        context.set_spawning_popen(self)
        try:
            reduction.dump(spawn.get_preparation_data(process._name), buffer)
            reduction.dump(process, buffer)
        finally:
            context.set_spawning_popen(None)
        # Through a socket of their own, as the fork server takes at most 252.
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, theirs:
            for at in range(0, len(self._fds), FDS_PER_MESSAGE):
                socket.send_fds(ours, [b"."], self._fds[at : at + FDS_PER_MESSAGE])
            self.sentinel, pipe = self._template.server.connect_to_new_process([theirs.fileno()])
        self.finalizer = util.Finalize(self, util.close_fds, (pipe, self.sentinel))  # type: ignore[attr-defined]
        with open(pipe, "wb", closefd=False) as file:
            file.write(buffer.getbuffer())
        self.pid = forkserver.read_signed(self.sentinel)
