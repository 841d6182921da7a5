"""multiprocessing's own objects, on the routes that they cannot make."""

from __future__ import annotations

import sys

from spawnsafe.kinds.kind import FINE, LOAD_FAILS, Call, Kind, SendContext
from spawnsafe.program.ownership import (
    class_attribute,
    class_module,
    defining_class,
    is_users_class,
    mro,
    own_attributes,
)
from spawnsafe.report.outcomes import REFUSED
from spawnsafe.system import cpython
from spawnsafe.system.packages import standard_name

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


def _module_of(cls: type) -> str:
    return standard_name(class_module(cls))


def is_fork_lock(lock: Any) -> bool:
    return sys.platform != "win32" and cpython.supports(cpython.SHARED) and lock._semlock.name is None


def is_started(process: Any) -> bool:
    finalizer = getattr(vars(process).get("_popen"), "finalizer", None)
    return finalizer is not None and finalizer.still_active()


def is_ctypes(obj: object) -> bool:
    return type(type(obj)).__module__ == "_ctypes"


def is_shared_ctypes(obj: Any) -> bool:
    wrapper = object.__getattribute__(obj, "__dict__").get("_wrapper") if is_ctypes(obj) else None
    return _module_of(type(wrapper)) == "multiprocessing.heap"


def is_primitive(obj: object) -> bool:
    """Whether this is shared between processes, and can only be handed over when one starts."""
    modules = ("multiprocessing.synchronize", "multiprocessing.queues", "multiprocessing.sharedctypes")
    bases = set(map(_module_of, mro(type(obj))))
    if "multiprocessing.connection" in bases:
        return class_attribute(type(obj), "fileno") is not None
    return not bases.isdisjoint(modules) or is_shared_ctypes(obj)


def must_outlive_start(obj: object) -> bool:
    """Whether the parent must keep this until the worker has opened it. A connection it need not."""
    module = _module_of(type(obj))
    return module == "multiprocessing.synchronize" or is_shared_ctypes(obj)


def _has_fork_lock(obj: Any, context: SendContext | None = None) -> bool:
    if class_attribute(type(obj), "_make_name"):
        return is_fork_lock(obj)
    inside = (
        part for part in own_attributes(obj).values() if class_module(type(part)).endswith(".synchronize")
    )
    return any(map(_has_fork_lock, inside))


def _added_attributes(queue: Any, context: SendContext | None = None) -> dict:
    """Those that a subclass has set, which the Queue's own `__getstate__` drops."""
    bases = [base for base in mro(type(queue)) if _module_of(base) == "multiprocessing.queues"]
    if not is_users_class(type(queue)) or defining_class(type(queue), "__getstate__") not in bases:
        return {}
    methods = (each for base in bases for each in vars(base).values() if hasattr(each, "__code__"))
    own = {name for method in methods for name in getattr(method, "__wrapped__", method).__code__.co_names}
    return {k: v for k, v in own_attributes(queue).items() if k not in own and not k.startswith("_spawnsafe")}


def _carry_socket(socket: Any, context: SendContext) -> tuple:
    """multiprocessing sends only the descriptor."""
    rebuild, arguments = context.table[type(socket)](socket)
    return _with_timeout, (Call(rebuild, *arguments), socket.timeout)


def _with_timeout(socket: Any, timeout: float) -> Any:
    socket.settimeout(timeout)
    return socket


def _carry_queue(queue: Any, context: SendContext) -> tuple:
    return (
        object.__new__,
        (type(queue),),
        (queue.__getstate__(), _added_attributes(queue)),
        None,
        None,
        _fill_queue,
    )


def _fill_queue(queue: Any, state: tuple) -> None:
    queue.__setstate__(state[0])
    vars(queue).update(state[1])


FREED = Kind(
    "freed semaphore",
    "",
    why="the parent let go of it, or began to exit, before this worker had opened it",
    fix="keep it in a variable until the worker has been joined",
)

_AT_START = "pass it in Process(args=...) or a pool's initargs, or use multiprocessing.Manager()"

KINDS = [
    Kind(
        "inherited only",
        f"{_PRIMITIVES} _multiprocessing.SemLock",  # the owner of a lock's bound methods
        when=lambda obj, context: not context.starting,
        why="it can be handed to a process only while that process starts",
        fix=_AT_START,
        otherwise=REFUSED,
    ),
    Kind(
        "inherited only",
        "_ctypes._CData",
        when=lambda obj, context: (
            not context.starting and type(obj) in context.table and is_shared_ctypes(obj)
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
        plain_python=LOAD_FAILS,  # 3.10 sends it, and the child crashes
        otherwise=REFUSED,
    ),
    Kind(
        "queue subclass",
        "multiprocessing.queues.Queue multiprocessing.queues.SimpleQueue",
        when=_added_attributes,
        carry=_carry_queue,
        plain_python=FINE,
        traits="subclass",
    ),
    Kind(
        "socket with a timeout",
        "socket.socket",
        when=lambda socket, context: (
            context.starting and type(socket) in context.table and socket.timeout is not None
        ),
        carry=_carry_socket,
        plain_python=FINE,
        traits="reducer",
    ),
    Kind(
        "process",
        "multiprocessing.process.BaseProcess",
        when=lambda process, context: not context.starting or is_started(process),
        why="only the process that started it can wait for it or stop it",
        fix="keep Process objects away from what is sent, or send their pids",
    ),
    Kind(
        "process",
        "subprocess.Popen multiprocessing.managers.BaseManager",
        when=lambda obj, context: {"_waitpid_lock", "_process"} & own_attributes(obj).keys(),
        why="only the process that started it can wait for it or stop it",
        fix="keep it away from what is sent; of a Manager, send the proxies that it makes",
    ),
    Kind(
        "process",
        "multiprocessing.process.AuthenticationString",
        when=lambda key, context: not context.starting,
        why="multiprocessing sends its authentication key only to a starting process",
        fix="keep Process objects away from what is sent",
        otherwise=REFUSED,
    ),
]
