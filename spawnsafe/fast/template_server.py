"""The template's own side: warming up, and making each fork of it look like a spawned process."""

from __future__ import annotations

import atexit
import gc
import os
import pickle
import random
import socket
import sys
import weakref
from multiprocessing import forkserver
from types import SimpleNamespace

from spawnsafe.fast import fork_safety
from spawnsafe.fast.fast_exit import leave

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FDS_PER_MESSAGE = 250

_set_by_imports: dict[str, str] = {}
_unseeded: dict[int, Any] = {}  # generators that the imports left to chance
_descriptors: list[int] = []
_exit_code: int | None = None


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


def _import_all(modules: list[str]) -> set[str]:
    """Returns the environment variables that the imports read."""
    read: set[str] = set()
    environ: Any = type(os.environ)
    get, seed = environ.__getitem__, random.Random.seed

    def noting_get(self: Any, name: Any) -> Any:
        if sys._getframe(1).f_code.co_name not in ("copy", "__iter__"):
            read.add(os.fsdecode(name))
        return get(self, name)

    def noting_seed(self: Any, a: Any = None, version: int = 2) -> None:
        _unseeded.pop(id(self), None) if a is not None else _unseeded.setdefault(id(self), self)
        seed(self, a, version)

    environ.__getitem__, random.Random.seed = noting_get, noting_seed  # type: ignore[method-assign]
    try:
        for name in modules:
            __import__(name)
    finally:
        environ.__getitem__, random.Random.seed = get, seed  # type: ignore[method-assign]
    return read


def _exit(code: int) -> None:
    """Exits as a spawned worker does.

    A fork server's child ends in os._exit. A spawned one runs its atexit functions first.
    """
    global _exit_code
    sys.exit(_exit_code := code)


def _finish(template: int) -> None:
    if os.getpid() == template:
        os._exit(0)  # it has nothing worth the time of tearing it down
    if _exit_code is not None:
        leave(_exit_code)


def warm_up(configure: object, modules: list[str], answer: int) -> None:
    """Imports the modules, and writes to `answer` whether that leaves the template safe to fork."""
    pid, files, environment = os.getpid(), fork_safety.open_files(), dict(os.environ)
    atexit.register(_finish, pid)  # registered first, so it runs last
    gc.disable()
    try:
        read = _import_all(modules)
        report = fork_safety.reason_unsafe(files), read
    except Exception as error:
        report = f"raises {type(error).__name__} on its own", set()
    except KeyboardInterrupt:
        os._exit(1)
    _set_by_imports.update(dict(os.environ).items() - environment.items())
    try:
        with open(answer, "wb") as file:
            pickle.dump(report, file)
    except BrokenPipeError:
        os._exit(1)
    # What every worker imports, whatever it does.
    import multiprocessing.pool
    import multiprocessing.queues
    import multiprocessing.synchronize  # noqa: F401
    import pkgutil  # noqa: F401

    import spawnsafe.fast.payload_reader
    import spawnsafe.hooks.start.worker
    import spawnsafe.state.environment  # noqa: F401

    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    gc.freeze()  # or each worker's collector would touch, and so copy, every page
    gc.enable()
    forkserver.os = SimpleNamespace(**{**vars(os), "_exit": _exit})  # type: ignore[attr-defined]
    forkserver.atexit = SimpleNamespace(_clear=int, _run_exitfuncs=int, register=id)  # type: ignore[attr-defined]


def become_worker(streams: dict[int, Inherited], environment: dict[str, str]) -> None:
    from spawnsafe.state.environment import adopt

    server: Any = forkserver._forkserver
    os.close(server._forkserver_alive_fd)  # only the parent keeps the template alive
    server._forkserver_alive_fd = server._forkserver_address = None
    for number, inherited in streams.items():
        os.dup2(fd := inherited.detach(), number)
        os.close(fd)
    if sys.stdout and hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    adopt(environment | _set_by_imports)
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False  # what the imports made is shared, and is the template's to clean up
    for generator in _unseeded.values():
        generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
