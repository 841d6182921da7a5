"""Finds, inside multiprocessing's own envelopes, the things that the user knows by name.

It reads real payloads, and the ghosts of payloads that would not load.
"""

from __future__ import annotations

import sys
from types import FunctionType

from spawnsafe.program.ownership import class_name, frames, is_standard_file, own_attributes
from spawnsafe.system.internals import spawning_popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Roots = list[tuple[str, object]]
    Site = tuple[str, int]


class Route:
    def __init__(self, subject: str, roots: Roots, *, site: Site | None = None, epilogue: str = "") -> None:
        self.subject, self.site, self.epilogue = subject, site, epilogue
        self.roots = roots
        self.method: str | None = None  # the start method, if this is a worker's start
        self.direct = {id(obj) for _, obj in roots}

    @property
    def contents(self) -> str:
        return f"what {self.subject} starts with" if self.method else self.subject

    def title(self, verb: str = "sent") -> str:
        if self.method:
            return f"{self.subject} cannot start under '{self.method}'"
        return f"{self.subject} cannot be {verb}"


def caller() -> Site | None:
    """The nearest line outside the standard library."""
    frame: Any = sys._getframe(1)
    while frame and is_standard_file(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def function_name(function: Any) -> str:
    cls = type(function)
    if issubclass(cls, type) or cls.__name__ in ("function", "builtin_function_or_method", "method"):
        return str(getattr(function, "__qualname__", "?"))
    return function_name(function.func) if cls.__name__ == "partial" else class_name(cls)


def _arguments(args: Any, kwargs: Any = None, name: str = "args") -> Roots:
    if type(args) not in (tuple, list):
        return [(name, args)]
    named = [(f"kwargs[{key!r}]", value) for key, value in kwargs.items()] if type(kwargs) is dict else []
    return [(f"{name}[{at}]", value) for at, value in enumerate(args)] + named


def _initializer(args: tuple, at: int) -> Roots:
    return [("initializer", args[at]), *_arguments(args[at + 1], name="initargs")]


def of_process(process: Any, method: str) -> Route:
    attributes = own_attributes(process)
    target, args = attributes.get("_target"), attributes.get("_args", ())
    name = function_name(target)
    subject, roots = "a worker", [("target", target), *_arguments(args, attributes.get("_kwargs"))]
    if name == "_worker_loop" and len(args) > 9:
        subject, roots = "a DataLoader worker", loader_roots(args[1], args[6], args[9])
    elif name == "_wrap" and len(args) == 4:
        subject, roots = "a torch worker", [("target", args[0]), *_arguments(args[2])]
    elif "_spawnsafe_seat" in attributes or name == "_process_worker":
        subject, roots = "a pool worker", _initializer(args, 2)
    elif name == "BaseManager._run_server" and len(args) > 6:
        subject, roots = "a manager", [*_initializer(args, 5), ("registry", args[0])]
    route = Route(subject, roots)
    route.roots, route.method = [*roots, ("process", process)], method
    return route


def loader_roots(dataset: object, collate: object, initialize: object) -> Roots:
    return [("dataset", dataset), ("collate_fn", collate), ("worker_init_fn", initialize)]


def is_chunk(function: object) -> bool:
    return function_name(function) in ("mapstar", "starmapstar")


def task_function(task: tuple) -> object:
    return task[3][0][0] if is_chunk(task[2]) else task[2]


def of_pool_task(task: tuple, site: Site | None = None) -> Route:
    _, _, function, args, kwargs = task
    if not is_chunk(function):
        roots = _arguments(args, kwargs)
    elif function_name(function) == "mapstar":
        roots = [("item", item) for item in args[0][1]]
    else:
        roots = [root for item in args[0][1] for root in _arguments(item)]
    return Route("a pool task", [("func", task_function(task)), *roots], site=site)


def of_outcome(outcome: tuple[bool, Any], chunked: bool = False) -> Route:
    succeeded, value = outcome
    if succeeded:
        return Route("a task's result", [("result", each) for each in (value if chunked else [value])])
    name, traceback = class_name(type(value)), ""
    if name.endswith("ExceptionWithTraceback"):
        value, traceback = value.exc, value.tb
    elif name.endswith("rebuild_exc"):  # the ghost of one
        value, traceback = value.args_[:2]
    epilogue = traceback and "The task raised:\n" + traceback.strip().strip('"').strip()
    return Route("a task's exception", [("exception", value)], epilogue=epilogue)


def of_executor_task(item: Any, site: Site | None = None) -> Route:
    function, args = item.fn, item.args
    if function_name(function) == "_process_chunk":
        return Route(
            "a pool task",
            [("func", function.args[0]), *(r for call in args[0] for r in _arguments(call))],
            site=site,
        )
    return Route("a pool task", [("func", function), *_arguments(args, item.kwargs)], site=site)


def of_message(message: Any) -> Route:
    """For a message that nobody has described: its type or the caller says what it is."""
    name = class_name(type(message))
    if "_parent_pid" in own_attributes(message) and (popen := spawning_popen()):
        return of_process(message, getattr(popen, "method", "spawn"))
    if name == "_CallItem" and "fn" in own_attributes(message):
        return of_executor_task(message)
    if name == "_ResultItem" and "exception" in own_attributes(message):
        failed = message.exception is not None
        return of_outcome((not failed, message.exception if failed else message.result))
    in_manager = any(
        frame.f_globals.get("__name__") == "multiprocessing.managers" for frame in frames(sys._getframe())
    )
    if in_manager and type(message) is tuple and len(message) == 4:
        args = message[2][1:] if message[1] == "create" else message[2]
        return Route("a call to a manager", _arguments(args, message[3]), site=caller())
    if in_manager and type(message) is tuple and len(message) == 2:
        return Route(
            "a manager's answer", [("exception" if message[0] == "#ERROR" else "result", message[1])]
        )
    return Route("a message", [("item", message)], site=caller())


def is_loader_worker(process: Any) -> bool:
    target = own_attributes(process).get("_target")
    return type(target) is FunctionType and target.__module__ == "torch.utils.data._utils.worker"


def group_of(process: Any) -> object:
    """An object that only the workers of one pool, or of one DataLoader epoch, have in common."""
    attributes = own_attributes(process)
    target, args = attributes.get("_target"), attributes.get("_args", ())
    if is_loader_worker(process):  # each epoch makes its own stop event
        return next((each for each in args if class_name(type(each)) == "Event"), None)
    is_executors = type(target) is FunctionType and target.__module__ == "concurrent.futures.process"
    return args[0] if is_executors or "_spawnsafe_seat" in attributes else None


def batch_of(process: Any) -> object:
    """The group, if its workers are being started together, with no user code between."""
    filling = (frame for frame in frames(sys._getframe()) if frame.f_code.co_name == "_repopulate_pool")
    return group_of(process) if is_loader_worker(process) or next(filling, None) else None
