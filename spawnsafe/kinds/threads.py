"""Locks, threads, pools, and what else coordinates work inside one process."""

from __future__ import annotations

import _thread
import gc
import threading

from spawnsafe.kinds.kind import PER_PROCESS, PICKLABLE, Kind, SendContext, Unmovable
from spawnsafe.kinds.processes import is_primitive
from spawnsafe.program.ownership import class_attribute, is_standard_file, is_users_class, mro, own_attributes
from spawnsafe.system import cpython

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

LOCK_TYPES = (
    _thread.LockType,
    _thread.RLock,
    threading.Condition,
    threading.Semaphore,
    threading.BoundedSemaphore,
)


def renew(lock: Any, context: SendContext | None = None) -> Reduction:
    """A released lock of the same type, which loads with the standard library alone."""
    cls = type(lock)
    if cls is _thread.LockType:
        return _thread.allocate_lock, ()
    if cls is _thread.RLock:
        return cls, ()
    if not cpython.supports(cpython.LOCKS):
        raise Unmovable("this Python keeps its state where spawnsafe does not look")
    if cls is threading.Condition:
        return cls, (lock._lock,)
    if cls is threading.BoundedSemaphore:
        return cls, (lock._initial_value,)
    if lock._value == 0 and context:
        raise Unmovable(
            "its count is 0, so it is held or it waits for a signal, and no copy would be released"
        )
    return cls, (lock._value,)


def _is_librarys_own(event: Any) -> bool:
    """Whether it is an idle Event that only a library's object holds, under a private name and with no
    thread.
    """
    if type(event) is not threading.Event or getattr(own_attributes(event).get("_cond"), "_waiters", True):
        return False
    near = gc.get_referrers(event)
    for owner in near + [found for each in near if type(each) is dict for found in gc.get_referrers(each)]:
        attributes = own_attributes(owner)
        name = next((name for name, value in attributes.items() if value is event), "")
        if name[:1] == "_" and not any(
            isinstance(each, threading.Thread) for each in (owner, *attributes.values())
        ):
            makers = (base for base in mro(type(owner)) if not is_users_class(base))
            constructors = (getattr(vars(base).get("__init__"), "__code__", None) for base in makers)
            return any(code and name in code.co_names for code in constructors)
    return False


def _carry_private(channel: Any, context: SendContext) -> Reduction:
    if not context.private and not _is_librarys_own(channel):
        raise Unmovable("it connects threads of one process, and a copy would have nobody at the other end")
    if type(channel).__module__ != "_queue":
        return channel.__reduce_ex__(context.protocol)
    if not channel.empty():
        raise Unmovable("the items of a SimpleQueue cannot be read without taking them")
    return type(channel), ()


def _thread_values(local: Any) -> list[dict]:
    tables = (table for table in gc.get_referents(local) if type(table) is dict)
    return [values for table in tables for key, values in table.items() if type(key) is not str and values]


def _is_helper(thread: threading.Thread) -> bool:
    """Whether it is one of the threads in which queues and pools pickle."""
    code = getattr(getattr(thread, "_target", None) or type(thread).run, "__code__", None)
    return thread is not threading.main_thread() and code is not None and is_standard_file(code.co_filename)


def _local_values(local: Any) -> dict:
    if not _is_helper(threading.current_thread()):
        return dict(local.__dict__)
    found = _thread_values(local)
    if found and (len(found) > 1 or sum(not _is_helper(thread) for thread in threading.enumerate()) > 1):
        raise Unmovable("several threads are running, and it is not known whose values the worker should get")
    return dict(found[0]) if found else {}


def _carry_local(local: Any, context: SendContext) -> Reduction:
    """Sends a thread-local.

    The worker's thread gets the sender's values, and its other threads start empty, as under fork.
    """
    if class_attribute(type(local), "__slots__"):
        raise Unmovable("its slots are shared by all threads")
    held = gc.get_referents(local)
    args = next((each for each in held if type(each) is tuple), ())
    keywords = next((each for each in held if type(each) is dict and set(map(type, each)) == {str}), {})
    return _make_local, (type(local), args, keywords), _local_values(local), None, None, _fill_local


def _make_local(cls: Any, args: tuple, keywords: dict) -> Any:
    return cls(*args, **keywords)


def _fill_local(local: Any, values: dict) -> None:
    local.__dict__.update(values)


def _carry_future(future: Any, context: SendContext) -> Reduction:
    if not future.done():
        raise Unmovable("it has not finished, and a copy would never hear the result")
    return (
        type(future),
        (),
        {
            **own_attributes(future),
            "_condition": threading.Condition(),
            "_waiters": [],
            "_done_callbacks": [],
        },
    )


_SHARE = "use multiprocessing.{} to share one between processes"

KINDS = [
    Kind(
        "lock",
        "_thread.lock _thread.RLock",
        why="a thread lock belongs to one process, and excludes nobody in another",
        fix=_SHARE.format("Lock()"),
        edit=PICKLABLE,
        carry=renew,
        parts=lambda lock: (),
        traits="channel",
    ),
    Kind(
        "condition or semaphore",
        "threading.Condition threading.Semaphore threading.BoundedSemaphore",
        why="it is built on a thread lock, which belongs to one process",
        fix=_SHARE.format("Condition() or multiprocessing.Semaphore()"),
        edit=PICKLABLE,
        carry=renew,
        traits="channel locked whole",
    ),
    Kind(
        "thread event",
        "threading.Event threading.Barrier",
        when=lambda event, context: not is_primitive(event),  # multiprocessing's Barrier is a subclass
        why="it connects threads of one process",
        fix="use multiprocessing.Event() or multiprocessing.Barrier(), which every process hears",
        carry=_carry_private,
        traits="locked subclass whole",
    ),
    Kind(
        "thread queue",
        "queue.Queue _queue.SimpleQueue",
        why="it connects threads of one process",
        fix="use multiprocessing.Queue(), which every process can reach",
        carry=_carry_private,
        traits="locked subclass whole",
    ),
    Kind(
        "thread-local",
        "_thread._local",
        why="its values belong to the threads of this process",
        fix="send the values themselves",
        edit=PICKLABLE,
        carry=_carry_local,
        parts=lambda local: [(f".{name}", value) for name, value in _local_values(local).items()],
        traits="subclass",
    ),
    Kind(
        "thread",
        "threading.Thread",
        why="a thread runs in one process, and does not exist in another",
        fix="start the thread in the worker",
        edit=PER_PROCESS,
    ),
    Kind(
        "pool",
        "multiprocessing.pool.Pool concurrent.futures.thread.ThreadPoolExecutor"
        " concurrent.futures.process.ProcessPoolExecutor",
        why="its threads and workers answer only to the process that made it",
        fix="keep the pool in a local variable, away from what is sent",
        edit=PER_PROCESS,
    ),
    Kind(
        "future",
        "concurrent.futures._base.Future",
        why="it is built on a thread lock, which belongs to one process",
        fix="send future.result() instead",
        carry=_carry_future,
        traits="locked whole",
    ),
    Kind(
        "event loop",
        "asyncio.events.AbstractEventLoop _asyncio.Future selectors.BaseSelector select.epoll select.poll"
        " select.kqueue _contextvars.Context _contextvars.ContextVar",
        when=lambda obj, context: type(obj).__name__ != "SelectSelector",
        why="it is tied to this process's scheduler and descriptors",
        fix="create it in the worker",
        edit=PER_PROCESS,
    ),
]
