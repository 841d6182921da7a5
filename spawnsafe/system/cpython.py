"""Every private name of CPython and cloudpickle that spawnsafe uses, by the channel that needs it.

A channel is patched only if all its names are there. Otherwise it stays as it is, which is said once.
"""

from __future__ import annotations

import sys
from importlib import import_module

from spawnsafe.system.packages import STANDARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MESSAGES, START, QUEUE, POOL, EXECUTOR = (
    "pickling",
    "a worker's start",
    "Queue",
    "Pool",
    "ProcessPoolExecutor",
)
DESCRIPTORS, SHARED, LOCKS = "a failed message's descriptors", "multiprocessing's locks", "thread locks"
TEMPLATE, CLASSES, FORK_HOOKS = "fast mode's template", "a local class", "register_after_fork"
SPARES = "fast mode's spare workers"
_IS_WINDOWS = sys.platform == "win32"

# For each channel: those that it builds on, and the names in each module or class. A class's names may be
# attributes of its instances.
_NEEDS: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    MESSAGES: (
        (),
        {
            "multiprocessing.reduction": "dump context pickle",
            "multiprocessing.reduction:ForkingPickler": "dumps loads _extra_reducers",
            "multiprocessing.context": "get_spawning_popen set_spawning_popen _default_context",
            "multiprocessing.context:DefaultContext": "_default_context _actual_context",
        },
    ),
    START: (
        (MESSAGES,),
        {
            "multiprocessing.process:BaseProcess": "_popen _target _args _kwargs _parent_pid",
            "multiprocessing.spawn": "prepare import_main_path",
            "multiprocessing.util": "spawnv_passfds",
            "runpy": "_run_code",
        },
    ),
    QUEUE: (
        (MESSAGES,),
        {"multiprocessing.queues:Queue": "_feed _on_queue_feeder_error _opid _poll _recv_bytes _sem"},
    ),
    POOL: (
        (START,),
        {
            "multiprocessing.pool": "worker mapstar starmapstar ExceptionWithTraceback MaybeEncodingError",
            "multiprocessing.pool:Pool": "_repopulate_pool _repopulate_pool_static _maintain_pool"
            " _help_stuff_finish _inqueue _outqueue _quick_put _quick_get _pool _cache _processes"
            " _initializer _worker_handler",
            "multiprocessing.pool:MapResult": "_set _number_left _success _value _job",
            "multiprocessing.pool:IMapIterator": "_set _job",
            "multiprocessing.queues:SimpleQueue": "_reader _writer _rlock _wlock",
            "multiprocessing.connection:Connection": "_send_bytes _recv_bytes",
        },
    ),
    EXECUTOR: (
        (MESSAGES,),
        {
            "concurrent.futures.process": "_CallItem _ResultItem _WorkItem _process_worker _process_chunk"
            " _ExceptionWithTraceback",
            "concurrent.futures.process:_SafeQueue": "pending_work_items _closed",
        },
    ),
    DESCRIPTORS: (
        (),
        {
            "multiprocessing.resource_sharer": "_resource_sharer",
            "multiprocessing.resource_sharer:_ResourceSharer": "_cache",
        },
    ),
    SHARED: ((), {"multiprocessing.synchronize:SemLock": "_semlock _make_name"}),
    FORK_HOOKS: ((), {"multiprocessing.util": "_afterfork_registry"}),
    LOCKS: ((), {"threading:Condition": "_lock", "threading:BoundedSemaphore": "_value _initial_value"}),
    TEMPLATE: (
        (START,),
        {
            "multiprocessing.context:SpawnProcess": "_Popen",
            "multiprocessing.context:ForkServerProcess": "_Popen",
            "multiprocessing.forkserver": "_forkserver read_signed get_inherited_fds",
            "multiprocessing.forkserver:ForkServer": "_forkserver_address _forkserver_alive_fd"
            " _forkserver_pid _preload_modules",
            "multiprocessing.popen_forkserver:Popen": "_launch _fds",
            "multiprocessing.process:BaseProcess": "_name",
            "multiprocessing.spawn": "_check_not_importing_main",
            "weakref:finalize": "_registry",
        },
    ),
    SPARES: (
        (START,),
        {"multiprocessing.process:BaseProcess": "_name", "multiprocessing.spawn": "_check_not_importing_main"}
        | ({"multiprocessing.popen_spawn_win32": "WINENV _path_eq _close_handles"} if _IS_WINDOWS else {}),
    ),
    CLASSES: ((), {"cloudpickle.cloudpickle": "_dynamic_class_reduce"}),
}
_known: dict[tuple[str, str], bool] = {}


def supports(channel: str, package: str = STANDARD) -> bool:
    """Whether this Python, or this copy of multiprocessing, has all that the channel needs.

    It imports the channel's modules.
    """
    if (known := _known.get((channel, package))) is None:
        below, standard = _NEEDS[channel]
        names = {owner.replace(STANDARD, package): each for owner, each in standard.items()}
        missing = next(
            (f"{owner}.{n}" for owner in names for n in names[owner].split() if not _has(owner, n)), None
        )
        known = _known[channel, package] = all(supports(each, package) for each in below) and not missing
        if missing:
            from spawnsafe.system import said

            said.share()
            if said.is_first(missing.rpartition(".")[2]):
                text = f"this Python has no {missing.replace(':', '.')}, so {channel} is left as it is"
                print(f"spawnsafe: {text}", file=sys.stderr)
    return known


def _has(owner: str, name: str) -> bool:
    module, _, cls = owner.partition(":")
    found: Any = import_module(module)
    found = getattr(found, cls, None) if cls else found
    if hasattr(found, name) or not isinstance(found, type):
        return hasattr(found, name)
    methods = (each for base in found.__mro__ for each in vars(base).values() if hasattr(each, "__code__"))
    return any(name in method.__code__.co_names for method in methods)
