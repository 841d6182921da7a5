"""Starts workers from a template: a private fork server that has imported their heavy packages."""

from __future__ import annotations

import io
import os
import pickle
import socket
import sys
import tempfile
import weakref
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing import connection, context, forkserver, popen_forkserver, reduction, spawn, util
from types import FunctionType, SimpleNamespace

from spawnsafe.fast.preload import environment
from spawnsafe.fast.preload.origin import Origin
from spawnsafe.fast.preload.preloading import FDS_PER_MESSAGE, Inherited, WarmUpReport
from spawnsafe.fast.template.template_server import become_worker, warm_up
from spawnsafe.hooks.start import boot_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spawnsafe.fast.payload.bulk import Bulk

_MOST_BULKS = 64


class Template:
    """Once made, it imports what it is asked to. It forks workers only after `finish`."""

    report: WarmUpReport

    def __init__(self, *, is_early: bool = False) -> None:
        self.modules: list[str] = []
        self.bulk_files: weakref.WeakSet[Any] = weakref.WeakSet()  # those that it is to keep loaded
        self._origin, self._is_early = Origin(), is_early
        self.server: Any = forkserver.ForkServer()
        self.server.set_forkserver_preload([])
        self._channel, theirs = connection.Pipe()
        with theirs:
            self._launch(theirs.fileno())
        self._identity = os.fstat(self._channel.fileno())
        util.Finalize(None, self.stop, exitpriority=-50)  # after the workers have been joined

    def _has_channel(self) -> bool:
        """The program may have closed every descriptor, and reused their numbers."""
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._channel.fileno()), self._identity)
        return False

    def _tell(self, message: object) -> None:
        if self._has_channel() and self.is_alive():  # the program may have made SIGPIPE fatal
            with suppress(OSError):
                self._channel.send_bytes(pickle.dumps(message))

    def ask_for(self, modules: list[str]) -> bool:
        """Has it import these, unless it has been asked for others than the first of them."""
        if self.modules != modules[: len(self.modules)]:
            return False
        self._tell(modules[len(self.modules) :])
        self.modules = modules
        return True

    def finish(self, modules: list[str]) -> bool:
        """Waits for its imports, and returns whether it can be used. If not, it is stopped."""
        self.report = WarmUpReport("ends the process, or one of the imports after it does")
        if (
            self._has_channel()
            and not (self._is_early and self._origin.has_moved())
            and self.ask_for(modules)
        ):
            self._tell(None)
            with suppress(EOFError, OSError):
                self.report = self._channel.recv()
        if self.report.fault or (self._is_early and self.reason_unusable()):
            self.stop()
            return False
        self._tell(True)
        return True

    def keep_loaded(self, bulk: Bulk) -> None:
        """Until the bulk is gone here."""
        if bulk.file not in self.bulk_files:
            self.bulk_files.add(bulk.file)
            weakref.finalize(bulk.file, self._tell, bulk.key).atexit = False

    def _launch(self, channel: int) -> None:
        """Starts the template, on a socket that only this process can reach.

        Python 3.10.8 would choose an abstract address, which is open to every local user (CVE-2022-42919).
        Ours is made in a private folder, which is then removed, so that even SIGKILL leaves nothing on disk.
        """

        def spawn_server(path: bytes, args: list, passfds: list[int]) -> int:
            command = boot_code.before_command(args, warm_up, sys.argv, channel)
            return util.spawnv_passfds(path, command, [*passfds, channel])

        with ExitStack() as cleanup:
            # tempfile remembers its first choice of a folder, and the program may yet set TMPDIR.
            cleanup.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="spawnsafe-"))
            cleanup.callback(os.close, fd := os.open(folder, os.O_PATH))
            address = f"/proc/self/fd/{fd}/socket"  # short, however long the folder's path is
            # The server's own method takes none of these as an argument, so it is run with other globals.
            method = forkserver.ForkServer.ensure_running
            replaced = {
                "util": SimpleNamespace(**vars(util) | {"spawnv_passfds": spawn_server}),
                "connection": SimpleNamespace(**vars(connection) | {"arbitrary_address": lambda _: address}),
                "resource_tracker": SimpleNamespace(ensure_running=int),  # the first worker starts it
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
        return self._origin.what_changed(self.report.reads) or (
            None if self.is_alive() else "the template has died"
        )

    def start(self, process: Any, method: str) -> Popen:
        return Popen(process, self, method)

    def let_go(self) -> int | None:
        """Closes our end of the template's pipe, and returns its pid.

        The template exits once nobody holds the other end of this pipe.
        """
        pid, self.server._forkserver_pid = self.server._forkserver_pid, None
        if pid is not None:
            if not self._has_channel():
                self._channel._handle = None  # type: ignore[attr-defined]
                return None
            self._channel.close()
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
        self.template, self.method = template, method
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
            files = list(self.template.bulk_files)[:_MOST_BULKS]
            fds = [theirs.fileno(), *(file.fd for file in files if file.is_open())]
            self.sentinel, pipe = self.template.server.connect_to_new_process(fds)
        self.finalizer = util.Finalize(self, util.close_fds, (pipe, self.sentinel))  # type: ignore[attr-defined]
        with open(pipe, "wb", closefd=False) as file:
            file.write(buffer.getbuffer())
        self.pid = forkserver.read_signed(self.sentinel)
