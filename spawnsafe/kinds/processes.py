"""multiprocessing's own objects, on the trips that they cannot make."""

from __future__ import annotations

from spawnsafe.kinds.kind import DOOMED, Kind, Trip
from spawnsafe.program.ownership import class_attribute, class_module, lineage, own_attributes
from spawnsafe.report.outcomes import REFUSED
from spawnsafe.system import internals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PRIMITIVES = " ".join(
    f"multiprocessing.{name}"
    for name in (
        "synchronize.SemLock synchronize.Condition synchronize.Event synchronize.Barrier queues.Queue"
        " queues.SimpleQueue sharedctypes.SynchronizedBase"
    ).split()
)


def is_primitive(obj: object) -> bool:
    """Whether this is shared between processes, and can only be handed over when one starts."""
    modules = ("multiprocessing.synchronize", "multiprocessing.queues", "multiprocessing.sharedctypes")
    bases = set(map(class_module, lineage(type(obj))))
    if "multiprocessing.connection" in bases:
        return class_attribute(type(obj), "fileno") is not None
    return not bases.isdisjoint(modules) or internals.is_shared_ctypes(obj)


def must_outlive_start(obj: object) -> bool:
    """Connections need not, and their other ends would wait the longer for them to close."""
    module = class_module(type(obj))
    return module == "multiprocessing.synchronize" or internals.is_shared_ctypes(obj)


def _has_fork_lock(obj: Any, trip: Trip | None = None) -> bool:
    if class_attribute(type(obj), "_make_name"):
        return internals.is_fork_lock(obj)
    inside = (
        part for part in own_attributes(obj).values() if class_module(type(part)).endswith(".synchronize")
    )
    return any(map(_has_fork_lock, inside))


_AT_START = "pass it in Process(args=...) or a pool's initargs, or use multiprocessing.Manager()"

KINDS = [
    Kind(
        "inherited only",
        _PRIMITIVES,
        when=lambda obj, trip: not trip.starting,
        why="it can be handed to a process only while that process starts",
        fix=_AT_START,
        otherwise=REFUSED,
    ),
    Kind(
        "inherited only",
        "_ctypes._CData",
        when=lambda obj, trip: (
            not trip.starting and type(obj) in trip.table and internals.is_shared_ctypes(obj)
        ),
        why="shared memory can be handed to a process only while that process starts",
        fix=_AT_START,
        otherwise=REFUSED,
        traits="reducer",
    ),
    Kind(
        "fork-context lock",
        _PRIMITIVES,
        when=_has_fork_lock,
        why="it was made in the fork context, so its semaphore has no name by which a worker could open it",
        fix="make it after set_start_method(), or from the context that starts the worker",
        stock=DOOMED,  # 3.10 sends it, and the child crashes
        otherwise=REFUSED,
    ),
    Kind(
        "process",
        "multiprocessing.process.BaseProcess",
        when=lambda process, trip: not trip.starting or internals.is_started(process),
        why="only the process that started it can wait for it or stop it",
        fix="keep Process objects away from what is sent, or send their pids",
    ),
    Kind(
        "process",
        "subprocess.Popen multiprocessing.managers.BaseManager",
        when=lambda obj, trip: {"_waitpid_lock", "_process"} & own_attributes(obj).keys(),
        why="only the process that started it can wait for it or stop it",
        fix="keep it away from what is sent; of a Manager, send the proxies that it makes",
    ),
    Kind(
        "process",
        "multiprocessing.process.AuthenticationString",
        when=lambda key, trip: not trip.starting,
        why="multiprocessing sends its authentication key only to a starting process",
        fix="keep Process objects away from what is sent",
        otherwise=REFUSED,
    ),
]
