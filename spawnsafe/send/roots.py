"""Finds, inside multiprocessing's own envelopes, the things that the user knows by name.

It reads real payloads, and the stubs of payloads that would not load.
"""

from __future__ import annotations

import sys
from functools import partial
from types import FunctionType, MethodType

from spawnsafe.program.namespaces import find
from spawnsafe.program.ownership import (
    class_name,
    dotted_name,
    frames,
    is_standard_file,
    mro,
    other_stacks,
    own_attributes,
)
from spawnsafe.system import settings
from spawnsafe.system.handover import spawning_popen
from spawnsafe.system.packages import standard_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    Roots = list[tuple[str, object]]
    Describe = Callable[[Any], "PayloadRoots"]

STATUS = "_spawnsafe_status"  # on the Process of a pool's worker
BY_DEFAULT = "_spawnsafe_by_default"  # on the task queue of a pool that was given no context
LOST = "_spawnsafe_lost"  # on the error of a pool task for which plain Python would hang, or break the pool
_LOADER_LOOP = "torch.utils.data._utils.worker._worker_loop"
_EXECUTOR = "concurrent.futures.process"
_POOL_WORKERS = (f"{_EXECUTOR}._process_worker", "multiprocessing.pool.worker")


class Site(list):
    """The code, line and globals of each frame, from the sender's own outward."""


class PayloadRoots:
    """The things in a payload that the user knows by name, and what to call the payload."""

    def __init__(self, subject: str, roots: Roots, *, site: Site | None = None, epilogue: str = "") -> None:
        self.subject, self.site, self.epilogue = subject, site, epilogue
        self.named = roots
        self.method: str | None = None  # the start method, if this is a worker's start
        self.is_handled = False  # the receiver has a handler for its failure to be pickled
        self.direct = {id(obj) for _, obj in roots}

    @property
    def contents(self) -> str:
        return f"what {self.subject} starts with" if self.method else self.subject

    def title(self, verb: str = "sent") -> str:
        if self.method:
            return f"{self.subject} cannot start under '{self.method}'"
        return f"{self.subject} cannot be {verb}"


def callers(frame: FrameType | None = None) -> Site:
    """In fix mode, the lines on the stack, among which may be a handler for a message's failure."""
    found, frame = Site(), (frame or sys._getframe(1)) if settings.fix else None
    while frame:
        found.append((frame.f_code, frame.f_lineno, frame.f_globals))
        frame = frame.f_back
    return found


def is_named_by_caller(*names: str) -> bool:
    """Whether the program's code on the stack has one of these names, as it does to catch such an error."""
    frame: FrameType | None = sys._getframe(1)
    lacks_them = frozenset(names).isdisjoint
    while frame:
        code = frame.f_code
        if not lacks_them(code.co_names) and not is_standard_file(code.co_filename):
            return True
        frame = frame.f_back
    return False


def function_name(function: Any) -> str:
    cls = type(function)
    if issubclass(cls, type) or cls.__name__ in ("function", "builtin_function_or_method", "method"):
        return str(getattr(function, "__qualname__", "?"))
    return function_name(function.func) if cls.__name__ == "partial" else class_name(cls)


def _key_text(key: object) -> str:
    if type(key) is str and key.isidentifier() and key.islower():
        return repr(key)
    from spawnsafe.report.literals import key_text

    return key_text(str(key))


def _arguments(args: Any, kwargs: Any = None, name: str = "args") -> Roots:
    if type(args) not in (tuple, list):
        return [(name, args)]
    named = (
        [(f"kwargs[{_key_text(key)}]", value) for key, value in kwargs.items()]
        if type(kwargs) is dict
        else []
    )
    return [(f"{name}[{at}]", value) for at, value in enumerate(args)] + named


def _initializer(args: tuple, at: int) -> Roots:
    return [("initializer", args[at]), *_arguments(args[at + 1], name="initargs")]


def _dotted(obj: Any) -> str:
    """Where a function or class, or its stub, is defined. A user's own may have the same bare name."""
    if type(obj) is MethodType:
        obj = obj.__func__
    if type(obj) is FunctionType:
        return _standard(f"{obj.__module__}.{obj.__qualname__}")
    return _standard(dotted_name(obj)) if issubclass(type(obj), type) else ""


def _standard(dotted: str) -> str:
    """The standard library's name for what `multiprocess` or loky has copied from it."""
    _, is_lokys, name = dotted.partition("loky.process_executor.")
    return f"{_EXECUTOR}.{name}" if is_lokys else standard_name(dotted)


def _module_of(frame: FrameType) -> str:
    return standard_name(str(frame.f_globals.get("__name__")))


def _by_parameter(function: Any, args: Any) -> dict[str, object]:
    """The arguments of a library's function, whose order may differ between its versions."""
    module, _, name = _dotted(function).rpartition(".")
    code = getattr(find(module, name), "__code__", None)
    return dict(zip(code.co_varnames[: code.co_argcount], args, strict=False)) if code else {}


def of_process(process: Any, method: str) -> PayloadRoots:
    attributes = own_attributes(process)
    target, args = attributes.get("_target"), attributes.get("_args", ())
    name = _dotted(target)
    subject, roots = "a worker", [("target", target), *_arguments(args, attributes.get("_kwargs"))]
    if name == _LOADER_LOOP:
        subject, given = "a DataLoader worker", _by_parameter(target, args)
        roots = loader_roots(_dataset_in(given), given.get("collate_fn"), given.get("init_fn"))
    elif name == "torch.multiprocessing.spawn._wrap" and "fn" in (given := _by_parameter(target, args)):
        subject, roots = "a torch worker", [("target", given["fn"]), *_arguments(given.get("args"))]
    elif STATUS in attributes or name in _POOL_WORKERS:
        subject, roots = "a pool worker", _initializer(args, 2)
    elif name == "multiprocessing.managers.BaseManager._run_server" and len(args) > 6:
        subject, roots = "a manager", [*_initializer(args, 5), ("registry", args[0])]
    found = PayloadRoots(subject, roots)
    found.named, found.method = [*roots, ("process", process)], method
    return found


def _dataset_in(given: dict[str, Any]) -> object:
    """The parameter that is named for it, and is no mere flag. From torch 2.14 it is a list that holds it."""
    for name, value in given.items():
        if "dataset" in name and type(value) is not int:
            return value[0] if name != "dataset" and type(value) is list and len(value) == 1 else value
    return None


def loader_roots(dataset: object, collate: object, initialize: object) -> Roots:
    return [("dataset", dataset), ("collate_fn", collate), ("worker_init_fn", initialize)]


def is_chunk(function: object) -> bool:
    return _dotted(function) in ("multiprocessing.pool.mapstar", "multiprocessing.pool.starmapstar")


def task_function(task: tuple) -> object:
    return task[3][0][0] if is_chunk(task[2]) else task[2]


def of_pool_task(task: tuple, site: Site | None = None) -> PayloadRoots:
    _, _, function, args, kwargs = task
    if batch := _of_joblib_batch(function, site):
        return batch
    if not is_chunk(function):
        roots = _arguments(args, kwargs)
    elif _dotted(function) == "multiprocessing.pool.mapstar":
        roots = [("item", item) for item in args[0][1]]
    else:
        roots = [root for item in args[0][1] for root in _arguments(item)]
    return PayloadRoots("a pool task", [("func", task_function(task)), *roots], site=site)


def of_outcome(outcome: tuple[bool, Any], chunked: bool = False) -> PayloadRoots:
    succeeded, value = outcome
    if succeeded:
        return PayloadRoots("a task's result", [("result", each) for each in (value if chunked else [value])])
    name, traceback = _dotted(type(value)), ""
    if name in ("multiprocessing.pool.ExceptionWithTraceback", f"{_EXECUTOR}._ExceptionWithTraceback"):
        value, traceback = value.exc, value.tb
    elif name in ("multiprocessing.pool.rebuild_exc", f"{_EXECUTOR}._rebuild_exc"):  # the stub of one
        value, traceback = value.args_[:2]
    epilogue = traceback and "The task raised:\n" + traceback.strip().strip('"').strip()
    return PayloadRoots("a task's exception", [("exception", value)], epilogue=epilogue)


def of_executor_task(item: Any, site: Site | None = None) -> PayloadRoots:
    function, args = item.fn, item.args
    if type(function) is partial and _dotted(function.func) == f"{_EXECUTOR}._process_chunk":
        return PayloadRoots(
            "a pool task",
            [("func", function.args[0]), *(r for call in args[0] for r in _arguments(call))],
            site=site,
        )
    return PayloadRoots("a pool task", [("func", function), *_arguments(args, item.kwargs)], site=site)


def of_message(message: Any) -> PayloadRoots:
    """The roots of a message that nobody has described, going by its type or its caller."""
    name = _dotted(type(message))
    if "_parent_pid" in own_attributes(message) and (popen := spawning_popen()):
        return of_process(message, getattr(popen, "method", "spawn"))
    if name == f"{_EXECUTOR}._CallItem" and "fn" in own_attributes(message):
        return (
            _of_loky_task(message) if "loky_pickler" in own_attributes(message) else of_executor_task(message)
        )
    if name == f"{_EXECUTOR}._ResultItem" and "exception" in own_attributes(message):
        failed = message.exception is not None
        return of_outcome((not failed, message.exception if failed else message.result))
    in_manager = [
        frame for frame in frames(sys._getframe()) if _module_of(frame) == "multiprocessing.managers"
    ]
    if in_manager and type(message) is tuple and len(message) == 4:
        _, method, args, kwargs = message
        if _is_pool_proxy(in_manager[0].f_locals.get("self")):
            return PayloadRoots("a pool task", _pool_call(method, *args, **kwargs), site=callers())
        roots = _arguments(args[1:] if method == "create" else args, kwargs)
        return PayloadRoots("a call to a manager", roots, site=callers())
    if in_manager and type(message) is tuple and len(message) == 2:
        return PayloadRoots(
            "a manager's answer", [("exception" if message[0] == "#ERROR" else "result", message[1])]
        )
    return PayloadRoots("a message", [("item", message)], site=callers())


def _is_pool_proxy(proxy: object) -> bool:
    return any(_dotted(base) == "multiprocessing.managers.PoolProxy" for base in mro(type(proxy)))


def _pool_call(
    method: str, func: object = None, args: Any = (), kwds: Any = None, *_: Any, **named: Any
) -> Roots:
    """The roots of a call to one of `Pool`'s methods, whose parameters these are."""
    items = named.get("iterable", args)
    if method in ("apply", "apply_async") or type(items) not in (list, tuple):
        roots = _arguments(items, kwds)
    elif method in ("starmap", "starmap_async"):
        roots = [root for item in items for root in _arguments(item)]
    else:
        roots = [("item", item) for item in items]
    return [("func", func), *roots]


def _of_joblib_batch(batch: Any, site: Site | None = None) -> PayloadRoots | None:
    if not _dotted(type(batch)).startswith("joblib."):
        return None
    if class_name(type(batch)) != "BatchedCalls":  # a wrapper around one
        return _of_joblib_batch(own_attributes(batch).get("func"), site)
    items = batch.args_[0] if hasattr(batch, "args_") else batch.items  # a stub, or the batch itself
    calls = ([("func", function), *_arguments(*given)] for function, *given in items)
    return PayloadRoots("a joblib task", [root for call in calls for root in call], site=site)


def _of_loky_task(item: Any) -> PayloadRoots:
    found = _of_joblib_batch(item.fn) or of_executor_task(item)
    # A thread of the pool's pickles a task. The handler for its failure is in one that waits for the result.
    found.site = Site(line for stack in other_stacks().values() if stack for line in callers(stack[0]))
    return found


def is_loader_worker(process: Any) -> bool:
    return _dotted(own_attributes(process).get("_target")) == _LOADER_LOOP


def dataset_of(worker: Any) -> object:
    return _dataset_in(_by_parameter(worker._target, worker._args))


def group_of(process: Any) -> object:
    """An object that only the workers of one pool, or of one DataLoader epoch, have in common."""
    attributes = own_attributes(process)
    target, args = attributes.get("_target"), attributes.get("_args", ())
    if is_loader_worker(process):  # each epoch makes its own stop event
        return _by_parameter(target, args).get("done_event")
    return args[0] if _dotted(target) in _POOL_WORKERS or STATUS in attributes else None


def batch_of(process: Any) -> object:
    """The group, if its workers are being started together, with no user code between."""
    filling = (
        f
        for f in frames(sys._getframe())
        if f.f_code.co_name == "_repopulate_pool" and _module_of(f) == "multiprocessing.pool"
    )
    return group_of(process) if is_loader_worker(process) or next(filling, None) else None
