"""Writes what a starting worker reads: the preparation data with our boot code in it, then the Process."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from io import BytesIO
from multiprocessing import process as processes
from multiprocessing.reduction import ForkingPickler

from spawnsafe.hooks import child, inheritance, routes
from spawnsafe.hooks.messages import plain_dump
from spawnsafe.hooks.seats import SEAT
from spawnsafe.hooks.transfer import Transfer
from spawnsafe.kinds.kind import Call
from spawnsafe.kinds.processes import must_outlive_start
from spawnsafe.program import reimport
from spawnsafe.program.modules import entry_package
from spawnsafe.system import ledger, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# It runs before multiprocessing has restored sys.path, on which alone spawnsafe may be.
_BOOT = """\
import sys
before, sys.path = sys.path, path
try:
    from spawnsafe.hooks import child
except Exception as error:
    print("spawnsafe: not active in this worker:", repr(error), file=sys.stderr)
else:
    getattr(child, entry)(orders)
finally:
    sys.path = before
"""
_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def _boot_arguments(entry: str, orders: object, path: list[str]) -> tuple[str, dict]:
    return _BOOT, {"path": [*path, _HOME], "entry": entry, "orders": orders}


def notice_missing_guard() -> None:
    if settings.fix and not reimport.skips_script:
        from spawnsafe.state import main_guard as guard

        if place := guard.unguarded_line():
            reimport.skips_script = True
            guard.announce(place)


def _mode() -> dict[str, Any]:
    if (package := entry_package()) and package not in settings.packages:
        settings.packages += (package,)
    return {"settings": settings.snapshot(), "skips_script": reimport.skips_script}


def boot_command(entry: str, orders: object) -> str:
    """The same for a server, which is given its code on the command line."""
    source, names = _boot_arguments(entry, orders, [each for each in sys.path if isinstance(each, str)])
    return f"exec({source!a}, {names!a})"


def fork_server_command() -> str:
    notice_missing_guard()
    return boot_command("boot_server", _mode())


def _orders(popen: Any, process: Any, *, with_state: bool = False) -> dict[str, Any]:
    orders = _mode() | {"method": popen.method, "ledger": ledger.share()}
    if seat := vars(process).get(SEAT):
        orders["seat"] = seat.file, seat.number
    if hasattr(popen, "standard_streams"):
        orders["template"] = popen.standard_streams()
    if popen.method == "forkserver" or "template" in orders:
        orders["environment"] = dict(os.environ)
    if with_state:
        orders["state"] = [inheritance.snapshot_for(popen, process).file, *child.unmerged_files()]
        orders["by_name"] = inheritance.is_asked_by_name(process, popen.method)
    return orders


def _write_preparation(preparation: dict, orders: dict[str, Any] | None, file: Any) -> None:
    if reimport.skips_script or (settings.fix and reimport.is_from_stdin()):
        preparation = {key: value for key, value in preparation.items() if not key.startswith("init_main")}
    if orders is not None:
        plain_dump(ForkingPickler(nested := BytesIO()), orders)  # loaded once spawnsafe can be imported
        preparation = preparation | {
            "spawnsafe": Call(exec, *_boot_arguments("boot", nested.getvalue(), preparation["sys_path"]))
        }
    plain_dump(ForkingPickler(file), preparation)


def _write_process(popen: Any, process: Any, pickler: Any, buffer: BytesIO, protocol: int | None) -> None:
    transfer = Transfer(pickler, process, protocol, lambda process: routes.of_process(process, popen.method))
    snapshot = inheritance.snapshot_for(popen, process) if settings.installed else None
    try:
        repair = transfer.dump()
        transfer.append(buffer, transfer.afterwards(repair))
        inheritance.add_to_start(transfer, buffer, snapshot)
        if snapshot and not snapshot.is_taken:
            popen._spawnsafe_finish = inheritance.taking(snapshot, transfer)
        # Collected before the worker has opened them, semaphores vanish and shared blocks are reused.
        popen._spawnsafe_kept = [obj for obj in transfer.seen if must_outlive_start(obj)]
    finally:
        transfer.close()


def launch(
    popen: Any, preparation: dict | None, process: Any, file: Any, protocol: int | None, foreign: Any
) -> None:
    """`foreign` is the program's own `dump`, if it has one. That is then trusted with the Process."""
    settings.has_spawned = True
    try:
        if preparation is None or foreign or not isinstance(process, processes.BaseProcess):
            _launch_plainly(popen, preparation, process, file, protocol, foreign)
            return
        notice_missing_guard()
        orders = _orders(popen, process, with_state=True) if settings.installed else None
        if settings.fast and orders:
            from spawnsafe.fast.cargo import Cargo

            cargo = Cargo(routes.batch_of(process))
            _write_process(popen, process, cargo.pickler, cargo.stream, cargo.protocol)
            _write_preparation(preparation, orders | {"cargo": cargo.stow()}, file)
            return
        _write_preparation(preparation, orders, file)
        buffer = file if type(file) is BytesIO else BytesIO()  # on Windows `file` is the pipe itself
        _write_process(popen, process, ForkingPickler(buffer, protocol), buffer, protocol)
        if buffer is not file:
            file.write(buffer.getbuffer())
    except BaseException:
        if hasattr(popen, "_handle"):  # on Windows the child exists already, and would print an EOFError
            with suppress(OSError):
                popen.terminate()
                popen.wait()
        raise


def _launch_plainly(
    popen: Any, preparation: dict | None, process: Any, file: Any, protocol: int | None, foreign: Any
) -> None:
    if preparation is not None:
        orders = (
            _orders(popen, process)
            if settings.installed and isinstance(process, processes.BaseProcess)
            else None
        )
        _write_preparation(preparation, orders, file)
    if foreign:
        foreign(process, file, protocol)
    else:
        ForkingPickler(file, protocol).dump(process)
