"""One spare worker, as its parent sees it: a spawned interpreter that does not have its Process yet."""

from __future__ import annotations

import io
import os
import pickle
import socket
import sys
from contextlib import suppress
from functools import partial
from multiprocessing import connection, context, reduction, spawn, util

from spawnsafe.fast.preload import environment
from spawnsafe.fast.preload.origin import Origin
from spawnsafe.fast.preload.preloading import FDS_PER_MESSAGE, Inherited, WarmUpReport
from spawnsafe.fast.spares import spare_worker
from spawnsafe.hooks.start import boot_code

if sys.platform == "win32":
    import _winapi
    import msvcrt
    import subprocess
    from multiprocessing import popen_spawn_win32 as popen_spawn
else:
    from multiprocessing import popen_spawn_posix as popen_spawn
    from multiprocessing import resource_tracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PATIENCE = 2  # seconds, for one that is dropped to end by itself


def _close_fds(*fds: int) -> None:
    for fd in fds:
        os.close(fd)


class Spare(popen_spawn.Popen):
    """It is made as multiprocessing's own Popen is, in two steps. Only the second needs the Process."""

    DupFd = Inherited  # type: ignore[assignment]

    def __init__(self, modules: list[str]) -> None:
        self.modules, self.origin = modules, Origin()
        self.returncode = None
        self._fds: list[int] = []
        self.connection, theirs = connection.Pipe()

        def command(**options: int) -> list:
            arguments = modules, sys.argv, os.getpid(), theirs.fileno()
            return boot_code.before_command(spawn.get_command_line(**options), spare_worker.wait, *arguments)

        self._create(command, theirs)

    if sys.platform == "win32":

        def _create(self, command: Callable[..., list], theirs: Any) -> None:
            reader, writer = _winapi.CreatePipe(None, 0)
            self._pipe = open(msvcrt.open_osfhandle(writer, 0), "wb")
            words, variables = command(parent_pid=os.getpid(), pipe_handle=reader), None
            if popen_spawn.WINENV and popen_spawn._path_eq(words[0], sys.executable):  # bpo-35797
                words[0] = sys._base_executable
                variables = {**os.environ, "__PYVENV_LAUNCHER__": sys.executable}
            line = subprocess.list2cmdline(words)
            try:
                made = _winapi.CreateProcess(words[0], line, None, None, False, 0, variables, None, None)
            except OSError:
                _winapi.CloseHandle(reader)
                raise
            self._handle, thread, self.pid, _ = made
            _winapi.CloseHandle(thread)
            self.sentinel = int(self._handle)
            self._theirs = theirs  # from which it makes its own
            self.finalizer = util.Finalize(self, popen_spawn._close_handles, (self.sentinel, int(reader)))

        def _send(self, process: Any) -> None:
            with self._pipe, self.connection, self._theirs:
                self._dump(process, self._pipe)

        def close(self) -> None:
            with self._pipe, self._theirs:
                super().close()

    else:

        def _create(self, command: Callable[..., list], theirs: Any) -> None:
            tracker: Any = resource_tracker.getfd()
            (self.sentinel, sentinel_end), (reader, self._pipe) = os.pipe(), os.pipe()
            self.finalizer = util.Finalize(self, _close_fds, (self.sentinel, self._pipe))
            try:
                words = command(tracker_fd=tracker, pipe_handle=reader)
                passed = [tracker, reader, sentinel_end, theirs.fileno()]
                self.pid = util.spawnv_passfds(words[0], words, passed)
            finally:
                _close_fds(reader, sentinel_end)
                theirs.close()

        def duplicate_for_child(self, fd: int) -> int:
            self._fds.append(fd)
            return len(self._fds) - 1

        def _send(self, process: Any) -> None:
            self._dump(process, buffer := io.BytesIO())
            with self.connection, socket.socket(fileno=os.dup(self.connection.fileno())) as ours:
                ours.setblocking(True)
                self.connection.send_bytes(b"%d" % len(self._fds))
                for at in range(0, len(self._fds), FDS_PER_MESSAGE):
                    socket.send_fds(ours, [b"."], self._fds[at : at + FDS_PER_MESSAGE])
                self.connection.recv_bytes()
            with open(self._pipe, "wb", closefd=False) as pipe:
                pipe.write(buffer.getbuffer())

    def _dump(self, process: Any, file: Any) -> None:
        preparation = spawn.get_preparation_data(process._name)
        context.set_spawning_popen(self)
        try:
            reduction.dump(preparation, file)
            reduction.dump(process, file)
        finally:
            context.set_spawning_popen(None)

    def worker_setup(self) -> Callable[[], None]:
        return partial(spare_worker.adopt_environment, environment.current())

    def _receive(self) -> bytes:
        if self.connection not in connection.wait([self.connection, self.sentinel]):
            raise EOFError
        return self.connection.recv_bytes()

    def follow(self, pid: int) -> None:
        with suppress(OSError):
            self.connection.send_bytes(b"%d" % pid)

    def has_begun(self) -> bool:
        """Also true of one that has ended."""
        return bool(connection.wait([self.connection, self.sentinel], 0))

    def report(self) -> WarmUpReport | None:
        """Waits for its imports. None if it has ended."""
        try:
            self._receive()
            return pickle.loads(self._receive())
        except (EOFError, OSError):
            return None

    def take(self) -> bool:
        """After this it does not end for being idle. False if it has done so."""
        try:
            self.connection.send_bytes(spare_worker.TAKEN)
            return self._receive() == spare_worker.TAKEN
        except (EOFError, OSError):
            return False

    def start(self, process: Any) -> Spare:
        try:
            self._send(process)
        except BaseException:
            drop([self])
            raise
        return self


def drop(spares: list[Spare]) -> None:
    """Ends them, and waits for that."""
    for spare in spares:
        with suppress(OSError):
            spare.connection.send_bytes(spare_worker.DROPPED)  # a starting worker may hold our end too
        spare.connection.close()
    for spare in spares:
        if spare.wait(_PATIENCE) is None:
            spare.kill()
            spare.wait()
        spare.close()
