"""Runs first in a new worker, and takes over its import of the script and its load of the Process."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from functools import partial
from multiprocessing import spawn

from spawnsafe.hooks.patching import hide_our_frames
from spawnsafe.hooks.start import cost
from spawnsafe.send.streams import Recording
from spawnsafe.state.importing import environment, imports
from spawnsafe.system import handover, packages, said, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from spawnsafe.hooks.pool.status import WorkerStatus
    from spawnsafe.system.anonymous import AnonymousFile

    Configure = Callable[[dict[str, object]], None]


class WorkerConfig:
    """What a worker is told before it imports or loads anything."""

    status: WorkerStatus | None = None  # of a pool's worker
    environment: dict[str, str] | None = None  # the parent's, where the worker has a fork server's
    parent = 0  # its pid, where the worker's own parent is a fork server
    setup: Callable[[], None] | None = None  # makes a template's worker look like a spawned one
    payload: Any = None  # reads the Process, if that does not come through the pipe
    snapshots: list[AnonymousFile] | None = None
    package = packages.STANDARD  # that starts the worker
    by_name = False  # whether the program asked for this start method by name

    def __init__(self, mode: dict[str, object], method: str, said_file: AnonymousFile | None) -> None:
        self.mode, self.method, self.said_file = mode, method, said_file


def boot_fork_server(configure: Configure, mode: dict[str, object]) -> None:
    """Watches the server's import of the script, which from Python 3.14 stands for each worker's."""
    original = spawn.import_main_path

    def import_main_path(path: str) -> None:
        if mode["skips_script"]:
            return
        configure(mode)
        imports.of_this_process().replaces_fork = settings.fix and settings.inherit
        try:
            with imports.of_this_process().of_script():
                original(path)
        except RuntimeError as error:
            from spawnsafe.state.importing.main_guard import explain

            if explain(error) is None:
                raise
            # Each worker meets it again, and can then tell whoever is waiting.

    spawn.import_main_path = import_main_path  # type: ignore[assignment]


def _surround_run(process: Any) -> None:
    """Adds a note to an error that spawning has likely caused, and flushes the carried files at the end."""

    def run() -> None:
        del process.run
        try:
            process.run()
        except Exception as error:
            from spawnsafe.send import worker_errors

            worker_errors.add_note(error)
            hide_our_frames(error)
            raise
        finally:
            handover.flush_written()

    if "run" not in vars(process):
        process.run = run


class Startup:
    """Stands in for `spawn.prepare`, and then for the `pickle` module from which the Process is loaded."""

    def __init__(self, configure: Configure, config: WorkerConfig) -> None:
        self._config, self._configure, self._began = config, configure, time.monotonic()
        if config.setup:
            config.setup()
        said.adopt(config.said_file)
        configure(config.mode)
        settings.has_spawned, settings.is_spawned = False, True
        self._spawn: Any = packages.spawn_module(config.package)
        self._prepare, self._pickle = self._spawn.prepare, self._spawn.reduction.pickle
        self._spawn.prepare = self.prepare

    def prepare(self, data: dict[str, Any]) -> None:
        """Imports the script and, in fix mode, gives the program its parent's values."""
        self._spawn.prepare, config = self._prepare, self._config
        if config.environment is not None and config.environment != os.environ:
            environment.inherit(config.environment, environment.FROM_SERVER, repair=settings.fix)
        if config.parent and settings.fix and not config.by_name:
            from spawnsafe.system import parent_pid

            parent_pid.look_past(os.getppid(), config.parent)
        if settings.fix and settings.hash_seed:
            from spawnsafe.system import hash_seed

            hash_seed.put_back(settings.hash_variable)
        self._imports = imports.of_this_process()
        self._imports.snapshots = config.snapshots or []
        self._imports.replaces_fork = settings.inherit and not (config.by_name or settings.calls_only)
        try:
            self._import_script(data)
            self._configure(config.mode)  # the top level may have called install() with less
            if settings.fix:
                self._inherit()
        except BaseException as error:
            self._discard_payload(sys._getframe(1).f_locals.get("from_parent"))
            from spawnsafe.report import publish
            from spawnsafe.state.importing.main_guard import explain

            if report := explain(error):
                error.args = ("a worker tried to start workers while it imported the script",)
                publish.attach(error.with_traceback(None), report)
            self._give_up(error, explained=report is not None)
        self._spawn.reduction.pickle = self

    def _import_script(self, data: dict[str, Any]) -> None:
        """In fix mode from the folder where the parent began, so that relative paths mean what they did."""
        first = data.get("orig_dir") if settings.fix and self._imports.replaces_fork else None
        has_moved = first and first != data.get("dir", first) and os.path.isdir(first)
        with self._imports.of_script():
            self._prepare(data | {"dir": first} if has_moved else data)
        if has_moved:
            os.chdir(data["dir"])

    def _inherit(self) -> None:
        if self._config.snapshots:
            self._imports.inherit(inherit=settings.inherit, by_name=self._config.by_name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pickle, name)

    def load(self, pipe: Any) -> Any:
        """Loads the Process and, in explain mode, compares the program's values with its parent's."""
        self._spawn.reduction.pickle = self._pickle
        imported = time.monotonic()
        source = self._config.payload or Recording(pipe)
        unpickler, self._config.payload = source.unpickler(), None
        try:
            process = unpickler.load()
        except Exception as error:
            from spawnsafe.send import roots
            from spawnsafe.send.load_errors import LoadFailure

            describe = partial(roots.of_process, method=self._config.method)
            failure = LoadFailure(error, unpickler, source.replay(), describe)
            self._give_up(failure.annotate(), explained=failure.report is not None)
        try:
            if not settings.fix:
                self._inherit()
            self._imports.receive_payload(process, getattr(unpickler, "plain_containers", ()))
        except Exception as fault:
            if settings.fix or isinstance(fault, Warning):
                raise
            from spawnsafe.report.internal import report_internal_error

            report_internal_error(fault)
        cost.add(imported - self._began, time.monotonic() - imported)
        _surround_run(process)
        return process

    def _discard_payload(self, pipe: Any) -> None:
        """Reads the pipe to its end, as a parent with a large payload is still writing it."""
        if pipe is not None and not self._config.payload:
            import pickletools

            with suppress(Exception):
                for _ in pickletools.genops(Recording(pipe)):  # type: ignore[arg-type]
                    pass

    def _give_up(self, error: BaseException, *, explained: bool) -> NoReturn:
        """Ends the worker, in silence if a pool or another worker tells of the error."""
        from spawnsafe.send.load_errors import text_of

        if status := self._config.status:
            status.record_error(text_of(error), fatal=explained)
        if explained and (status or not said.is_first(str(error))):
            raise SystemExit(1)
        raise error
