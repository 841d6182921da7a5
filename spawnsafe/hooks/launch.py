"""Writes what a starting worker reads: the preparation data with our boot code in it, then the Process."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from contextlib import suppress
from functools import partial
from io import BytesIO
from multiprocessing import process as processes
from multiprocessing.reduction import ForkingPickler

from spawnsafe.hooks import inheritance, routes, start
from spawnsafe.hooks.messages import plain_dump
from spawnsafe.hooks.seats import SEAT
from spawnsafe.hooks.transfer import Transfer
from spawnsafe.kinds import table
from spawnsafe.kinds.kind import Call
from spawnsafe.kinds.processes import must_outlive_start
from spawnsafe.program import reimport
from spawnsafe.system import ledger, settings
from spawnsafe.system.internals import Descriptor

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
        from spawnsafe.script import guard

        if place := guard.unguarded_line():
            reimport.skips_script = True
            guard.announce(place)


def _mode() -> dict[str, Any]:
    return {"settings": settings.snapshot(), "skips_script": reimport.skips_script}


def boot_command(entry: str, orders: object) -> str:
    """The same for a server, which is given its code on the command line."""
    source, names = _boot_arguments(entry, orders, [each for each in sys.path if isinstance(each, str)])
    return f"exec({source!a}, {names!a})"


def fork_server_command() -> str:
    notice_missing_guard()
    return boot_command("boot_server", _mode())


def _orders(popen: Any, process: Any) -> dict[str, Any]:
    orders = _mode() | {"method": popen.method, "ledger": ledger.share()}
    if seat := vars(process).get(SEAT):
        orders["seat"] = seat.file, seat.number
    if hasattr(popen, "standard_streams"):
        orders["template"] = popen.standard_streams()
    if popen.method == "forkserver" or "template" in orders:
        orders["environment"] = dict(os.environ)
    if settings.fix and not reimport.skips_script:
        from spawnsafe.script.overwrites import parents_files

        orders["files"] = {identity: Descriptor(fd) for identity, fd in parents_files().items()}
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


def _estate(process: Any) -> Any:
    """A pool's workers share one, which is kept on the queue that they all read."""
    args = vars(process).get("_args")
    is_executors = routes.function_name(vars(process).get("_target")) == "_process_worker"
    if not settings.installed or not (
        SEAT in vars(process) or (is_executors and args and hasattr(args[0], "pending_work_items"))
    ):
        return None
    from spawnsafe.hooks.tasks import ESTATE
    from spawnsafe.script.estate import Estate

    attributes = vars(args[0])
    return attributes.get(ESTATE) or attributes.setdefault(ESTATE, Estate())


def _write_process(popen: Any, process: Any, pickler: Any, buffer: BytesIO, protocol: int | None) -> None:
    transfer = Transfer(pickler, process, protocol, lambda process: routes.of_process(process, popen.method))
    try:
        repair = transfer.dump()
        transfer.append(buffer, transfer.afterwards(repair))
        if settings.fix or settings.has_decorated or table.registered:
            inheritance.add_to_start(transfer, buffer, _estate(process))
        else:
            compare = partial(inheritance.add_comparisons, transfer, buffer, repair.code, _estate(process))
            if type(popen).__module__.endswith("popen_spawn_posix") and not settings.fast:
                start.meanwhile[get_ident()] = compare  # the buffer is written only once the child exists
            else:
                compare()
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
        orders = _orders(popen, process) if settings.installed else None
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
