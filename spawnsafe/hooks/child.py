"""Runs first in a new worker, and takes over its import of the script and its load of the Process."""

from __future__ import annotations

import os
import pickle
import sys
from multiprocessing import reduction, spawn

from spawnsafe.hooks import activation
from spawnsafe.state.imports import Imports
from spawnsafe.system import ledger, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


_imports: Imports | None = None
_arrived: dict[int, object] = {}


def _own_imports() -> Imports:
    global _imports
    if _imports is None or _imports.fix != settings.fix:
        _imports = Imports(fix=settings.fix)
    return _imports


def note_arrived(objects: dict[int, object]) -> None:
    """The globals that are in the payload too, by their rows."""
    _arrived.update(objects)


def unmerged_files() -> list[Any]:
    """The snapshots that this worker's own workers need, for the modules that it has not imported."""
    inheritances = _imports.inheritances if _imports and _imports.fix and settings.fix else []
    return [each.table.file for each in inheritances if each.awaits_imports]


def boot_server(mode: dict[str, Any]) -> None:
    """In a fork server that is about to import the script on behalf of all its workers."""
    original = spawn.import_main_path

    def import_main_path(path: str) -> None:
        if mode["skips_script"]:
            return
        activation.configure(mode["settings"])
        try:
            with _own_imports().of_script():
                original(path)
        except RuntimeError as error:
            from spawnsafe.state.main_guard import explain

            if explain(error) is None:
                raise
            # Each worker meets it again, and can then tell whoever is waiting.

    spawn.import_main_path = import_main_path  # type: ignore[assignment]


def boot_template(orders: Any) -> None:
    from spawnsafe.hooks.template_server import warm_up

    warm_up(*orders)


def boot(pickled_orders: bytes) -> None:
    _Startup(pickle.loads(pickled_orders))


class _Recording:
    """Keeps what an unpickler reads from the pipe, less the large blocks, in case it has to be explained."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._pieces: list[bytes | int] = []

    def read(self, size: int) -> bytes:
        self._pieces.append(data := self._file.read(size))
        return data

    def readline(self) -> bytes:
        self._pieces.append(data := self._file.readline())
        return data

    def readinto(self, target: Any) -> int:
        self._pieces.append(count := self._file.readinto(target))
        return count

    def replay(self) -> Any:
        from spawnsafe.hooks.arrival import Replay

        return Replay(b"".join(map(bytes, self._pieces)), self._file)


class _Startup:
    """Stands in for `spawn.prepare`, and then for the `pickle` module from which the Process is loaded."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders, self._seat = orders, None
        if "template" in orders:
            from spawnsafe.hooks.template_server import become_worker

            become_worker(orders["template"], orders["environment"])
        activation.configure(orders["settings"])
        settings.has_spawned = False
        ledger.adopt(orders["ledger"])
        if "seat" in orders:
            from spawnsafe.hooks import seats

            self._seat = seats.mine = seats.Seat(*orders["seat"])
        self._prepare = spawn.prepare
        spawn.prepare = self.prepare  # type: ignore[assignment]

    def prepare(self, data: dict[str, Any]) -> None:
        spawn.prepare, orders = self._prepare, self._orders
        if "environment" in orders and orders["environment"] != os.environ and "template" not in orders:
            from spawnsafe.state import environment

            environment.inherit(orders["environment"], repair=settings.fix)
        try:
            with _own_imports().of_script():
                self._prepare(data)
        except BaseException as error:
            self._discard_payload(sys._getframe(1).f_locals.get("from_parent"))
            from spawnsafe.state.main_guard import explain

            if report := explain(error):
                from spawnsafe.report import publish

                error.args = ("a worker tried to start workers while it imported the script",)
                publish.attach(error.with_traceback(None), report)
            self._give_up(error, explained=report is not None)
        activation.configure(orders["settings"])  # the top level may have called install() with less
        if "state" in orders and settings.fix:
            self._inherit()
        vars(reduction)["pickle"] = self

    def _inherit(self) -> None:
        _own_imports().inherit(
            self._orders["state"], inherit=settings.inherit, by_name=self._orders["by_name"]
        )
        _own_imports().listen()

    def __getattr__(self, name: str) -> Any:
        return getattr(pickle, name)

    def load(self, pipe: Any) -> Any:
        vars(reduction)["pickle"] = pickle
        if "cargo" in self._orders:
            from spawnsafe.fast.hold import Hold

            source: Any = Hold(*self._orders.pop("cargo"))
            unpickler = source.unpickler()
        else:
            source = _Recording(pipe)
            unpickler = pickle.Unpickler(source)
        try:
            process = unpickler.load()
        except Exception as error:
            from spawnsafe.hooks import routes
            from spawnsafe.hooks.arrival import LoadFailure

            method = self._orders["method"]
            failure = LoadFailure(
                error, unpickler, source.replay(), lambda process: routes.of_process(process, method)
            )
            self._give_up(failure.annotate(), explained=failure.report is not None)
        if "state" in self._orders:
            try:
                if not settings.fix:
                    self._inherit()
                for each in _own_imports().inheritances:
                    each.receive_payload(process, _arrived)
                    _arrived.clear()
            except Exception as fault:
                if settings.fix or isinstance(fault, Warning):
                    raise
                from spawnsafe.hooks.transfer import confess

                confess(fault)
        return process

    def _discard_payload(self, pipe: Any) -> None:
        """A parent with a large payload is still writing it, and would wait for ever."""
        if pipe is not None and "cargo" not in self._orders:
            import pickletools
            from contextlib import suppress

            with suppress(Exception):
                for _ in pickletools.genops(_Recording(pipe)):  # type: ignore[arg-type]
                    pass

    def _give_up(self, error: BaseException, *, explained: bool) -> NoReturn:
        """What a pool can pass on to its caller, or another worker has said already, is not printed."""
        from spawnsafe.hooks.arrival import text_of

        if self._seat:
            self._seat.leave_words(text_of(error), hopeless=explained)
        if explained and (self._seat or not ledger.is_first(str(error))):
            raise SystemExit(1)
        raise error
