"""Writes what a starting worker reads: the preparation data with our boot code in it, then the Process."""

from __future__ import annotations

import os
import time
import weakref
from contextlib import suppress
from functools import partial
from io import BytesIO
from multiprocessing import active_children, util
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler

from spawnsafe.hooks.start import boot_code, cost, inheritance, worker
from spawnsafe.kinds import table
from spawnsafe.kinds.kind import Call
from spawnsafe.kinds.processes import must_outlive_start
from spawnsafe.program import reimport
from spawnsafe.program.modules import entry_package, forking_module
from spawnsafe.report.errors import TransferError
from spawnsafe.send import roots
from spawnsafe.send.encode import plain_dump
from spawnsafe.send.sender import PayloadSender
from spawnsafe.state.importing import imports
from spawnsafe.system import handover, packages, said, settings, stop
from spawnsafe.system.anonymous import InlineFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def survey_program() -> None:
    """Settles which modules are the program's, and whether its script can be imported by a worker."""
    for package in filter(None, (entry_package(), forking_module())):
        if package not in settings.packages:
            settings.packages += (package,)
    if settings.fix and not settings.skips_script:
        from spawnsafe.state.importing import main_guard

        if place := main_guard.unguarded_line():
            settings.skips_script = True
            main_guard.announce(place)


def fork_server_command(args: list) -> list:
    """The command line with our boot code, unless it has some, as a template's does."""
    if any(os.fsdecode(arg).startswith(boot_code.COMMAND_START) for arg in args):
        return args
    survey_program()
    return boot_code.before_command(args, worker.boot_fork_server, settings.snapshot())


def _wait_for_load_at_exit(sender: PayloadSender, buffer: BytesIO, process: BaseProcess) -> None:
    """A parent that ends unlinks its semaphores before it joins its workers, which may not have them yet."""
    key, reference = f"loaded {os.urandom(8).hex()}", weakref.ref(process)

    def wait() -> None:
        while util.is_exiting() and reference() in active_children() and said.is_first(key, mark=False):
            time.sleep(0.01)

    if said.share():
        sender.append(buffer, [Call(said.is_first, key)])
        util.Finalize(process, wait, exitpriority=20)


class Launch:
    """One worker's start, as its parent sees it."""

    def __init__(
        self, popen: Any, preparation: dict | None, process: Any, file: Any, protocol: int | None
    ) -> None:
        self._popen, self._preparation, self._process = popen, preparation, process
        self._file, self._protocol = file, protocol
        self._package = packages.of_process(process)

    def write(self, writer_for: Callable[[BaseProcess], Any], user_dump: Any) -> Callable[[], None] | None:
        """Writes both parts, and returns what is left to do once the worker exists.

        `user_dump` is the program's own serializer, if it has one. That is then trusted with the Process.
        """
        settings.has_spawned = True
        table.named_code.clear()  # this worker may lack what the others have
        before = handover.spawning_popen()
        handover.set_spawning_popen(self._popen)  # `multiprocess` has told only its own modules
        try:
            is_process = self._package is not None
            if self._preparation is not None and is_process and not user_dump:
                return self._write_ours(writer_for)
            self._write_preparation(self._config() if is_process else None)
            if user_dump:
                user_dump(self._process, self._file, self._protocol)
            else:
                ForkingPickler(self._file, self._protocol).dump(self._process)
            return None
        except BaseException:
            if hasattr(self._popen, "_handle"):  # on Windows the child exists, and would print an EOFError
                with suppress(OSError):
                    self._popen.terminate()
                    self._popen.wait()
            raise
        finally:
            handover.set_spawning_popen(before)

    def _write_ours(self, writer_for: Callable[[BaseProcess], Any]) -> Callable[[], None] | None:
        survey_program()
        if settings.fix or settings.has_decorated:
            stop.watch(TransferError)
        config, snapshot = self._config(), None
        if config and not settings.calls_only:
            snapshot = inheritance.snapshot_for(self._popen, self._process)
            config.snapshots = [snapshot.file, *(each.table.file for each in imports.unmerged())]
            config.by_name = inheritance.is_asked_by_name(self._process, self._popen.method)
        is_inline = bool(snapshot and isinstance(snapshot.file, InlineFile))
        if config and is_inline and not settings.fix:  # it would only serve warnings
            config.snapshots = snapshot = None
        if config and not is_inline and (writer := writer_for(self._process)):
            after_start = self._write_process(writer.pickler, writer.stream, writer.protocol, snapshot)
            config.payload = writer.finish()
            self._write_preparation(config)
            return after_start
        # On Windows the file is the pipe. An inline snapshot is taken after the payload, but goes first.
        buffer = self._file if type(self._file) is BytesIO and not is_inline else BytesIO()
        if buffer is self._file:
            self._write_preparation(config)
        after_start = self._write_process(
            ForkingPickler(buffer, self._protocol), buffer, self._protocol, snapshot
        )
        if buffer is not self._file:
            self._write_preparation(config)
            self._file.write(buffer.getbuffer())
        return after_start

    def _config(self) -> worker.WorkerConfig | None:
        if not settings.installed or self._preparation is None:
            return None
        config = worker.WorkerConfig(settings.snapshot(), self._popen.method, said.share())
        config.package = self._package.__name__
        if status := vars(self._process).get(roots.STATUS):
            config.status = status.for_worker()
        if hasattr(self._popen, "worker_setup"):
            config.setup = self._popen.worker_setup()
        elif self._popen.method == "forkserver":
            config.environment, config.parent = dict(os.environ), os.getpid()
        return config

    def _write_preparation(self, config: worker.WorkerConfig | None) -> None:
        if (data := self._preparation) is None:
            return
        if settings.skips_script or (settings.fix and reimport.is_from_stdin()):
            data = {key: value for key, value in data.items() if not key.startswith("init_main")}
        if config:
            data = data | {"spawnsafe": boot_code.as_pickled_call(data["sys_path"], worker.Startup, config)}
        plain_dump(ForkingPickler(self._file), data)

    def _sender(self, pickler: Any, buffer: BytesIO, protocol: int | None) -> PayloadSender:
        describe = partial(roots.of_process, method=self._popen.method)
        if self._package.__name__ == packages.STANDARD:
            return PayloadSender(pickler, self._process, protocol, describe)
        from spawnsafe.send.neighbour import StartSender

        reduction = self._package.reduction
        theirs = partial(reduction.ForkingPickler, protocol=protocol)
        return StartSender(reduction.pickle.loads, theirs, buffer, self._process, protocol, describe)

    def _write_process(self, pickler: Any, buffer: BytesIO, protocol: int | None, snapshot: Any) -> Any:
        sender = self._sender(pickler, buffer, protocol)
        sender.replaces_fork = settings.fix and not inheritance.is_asked_by_name(
            self._process, self._popen.method
        )
        began = time.monotonic()
        try:
            inheritance.write_calls(sender, buffer)
            sender.finish(buffer, sender.dump())
            after_start = inheritance.attach(sender, buffer, snapshot)
            # Collected before the worker has opened them, semaphores vanish and shared blocks are reused.
            self._popen._spawnsafe_kept = [obj for obj in sender.seen if must_outlive_start(obj)]
            if settings.fix and self._popen._spawnsafe_kept and not self._process.daemon:
                _wait_for_load_at_exit(sender, buffer, self._process)
            cost.add(0, time.monotonic() - began)
            return after_start
        finally:
            sender.close()
