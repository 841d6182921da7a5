"""A spare worker's own side. It imports the packages and waits, and then goes on as any spawned process does.

It hears the pid of the worker before it, and BEGIN from that worker. It says BEGUN, and then its report.
It hears TAKEN, and says that too.
"""

from __future__ import annotations

import _thread
import os
import socket
import sys
import time
from contextlib import suppress
from multiprocessing import connection, reduction

from spawnsafe.fast.payload.payload_reader import BEGIN
from spawnsafe.fast.preload import preloading
from spawnsafe.fast.spares import free_memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BEGUN, TAKEN, DROPPED = b"begun", b"taken", b"dropped"
IDLE_SECONDS = 600
_LOOK_EVERY = 5  # seconds


def _connect(parent: int, handle: int) -> Any:
    if sys.platform == "win32":
        import _winapi

        process = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, parent)
        try:
            return connection.PipeConnection(reduction.duplicate(handle, source_process=process))
        finally:
            _winapi.CloseHandle(process)
    os.set_inheritable(handle, False)
    return connection.Connection(handle)


def _has_ended(pid: int) -> bool:
    try:
        if sys.platform != "win32":
            os.kill(pid, 0)  # which sends nothing
            return False
        import _winapi

        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        state = _winapi.WaitForSingleObject(process, 0)
        _winapi.CloseHandle(process)
        return state == _winapi.WAIT_OBJECT_0
    except OSError:
        return True


def _wait_for(parent: Any, order: bytes) -> None:
    """Ends this process if it is dropped, its parent ends, it stays idle, or memory runs short."""
    deadline, worker = time.monotonic() + IDLE_SECONDS, 0
    with suppress(EOFError, OSError):
        while time.monotonic() < deadline and not free_memory.is_short():
            message = parent.recv_bytes() if parent.poll(0.1 if worker else _LOOK_EVERY) else b""
            if order == BEGIN and message.isdigit():
                worker = int(message)  # it should say BEGIN, but a pool may end it first
            if message == order or (worker and _has_ended(worker)):
                return
            if message == DROPPED:
                break
    preloading.end()


def _receive_descriptors(parent: Any) -> None:
    if (message := parent.recv_bytes()) == DROPPED:
        raise EOFError
    count = int(message)
    with socket.socket(fileno=os.dup(parent.fileno())) as source:
        source.setblocking(True)
        while len(preloading.descriptors) < count:
            if not (fds := socket.recv_fds(source, 1, preloading.FDS_PER_MESSAGE)[1]):
                raise EOFError
            preloading.descriptors += fds
    parent.send_bytes(TAKEN)  # macOS may lose a descriptor that is closed while on its way


def wait(configure: object, modules: list[str], argv: list[str], parent_pid: int, handle: int) -> None:
    """Returns once this process has been taken."""
    own_argv, taken = sys.argv, _thread.allocate_lock()
    output = preloading.HeldOutput()

    def load(name: str) -> str | None:
        preloading.import_module(name)
        return "duplicates a standard stream" if output.is_duplicated() else None

    def watch() -> None:
        _wait_for(parent, TAKEN)
        taken.release()

    try:
        with _connect(parent_pid, handle) as parent:
            _wait_for(parent, BEGIN)
            parent.send_bytes(BEGUN)
            taken.acquire()
            _thread.start_new_thread(watch, ())  # which `threading` does not list
            parent.send(preloading.import_all(modules, argv, load))
            taken.acquire()
            parent.send_bytes(TAKEN)
            if sys.platform != "win32":
                _receive_descriptors(parent)
    except (EOFError, OSError, KeyboardInterrupt):
        preloading.end()
    sys.argv = own_argv
    output.release()


def adopt_environment(variables: dict[str, str]) -> None:
    preloading.writes.repeat_over(variables)
