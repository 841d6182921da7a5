"""Decides what becomes of one object: it pickles as usual, or is carried, left behind or refused."""

from __future__ import annotations

import _thread
import gc
import os
import pickle
from collections.abc import Callable
from types import FrameType, FunctionType

from spawnsafe.kinds.arrays import is_array, is_shared_tensor, views_shared_memory
from spawnsafe.kinds.classes import FAILED_IN_LIBRARY, FAULTY_HOOK, FORWARDER, has_builtin_hooks
from spawnsafe.kinds.kind import FAILS, Kind, SendContext, Sender, Unmovable, fails_alone
from spawnsafe.kinds.last_resort import UNKNOWN
from spawnsafe.kinds.processes import is_primitive
from spawnsafe.kinds.table import kinds_of
from spawnsafe.program.ownership import (
    class_name,
    defining_class,
    dotted_name,
    is_standard_file,
    is_users_file,
    mro,
)
from spawnsafe.report.internal import report_internal_error
from spawnsafe.report.outcomes import CARRIED, REFUSED
from spawnsafe.system.packages import standard_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

PRIVATE_MARK = "__spawnsafe_picklable__"
_NOT_HOLDERS = (type, FrameType, pickle.Pickler)
_COPIED_BY_PARTS = ("forwarding wrapper", "log handler", "thread-local", "temporary file")


class Decision:
    """A culprit and its fate."""

    def __init__(self, obj: object, kind: Kind, context: SendContext) -> None:
        self.obj, self.kind, self.plain_python = obj, kind, kind.plain_python
        self.private = bool(context.private)
        self.outcome = kind.otherwise
        self.reduction: Any = None
        self.error: BaseException | None = None
        self.hook: CodeType | None = None
        self._reason = ""
        try:
            if kind.carry and ("subclass" in kind.traits or dotted_name(type(obj)) in kind.types):
                self.reduction, self.outcome = kind.carry(obj, context), CARRIED
        except Unmovable as unmovable:
            self._reason = str(unmovable)
        if (
            (self.outcome != CARRIED or "channel" in kind.traits)
            and not context.inheriting
            and context.sender.is_direct(obj)
        ):
            self.outcome, self.reduction = REFUSED, None

    @property
    def reason(self) -> str:
        return self._reason or (self.kind.why if isinstance(self.kind.why, str) else self.kind.why(self.obj))

    def set_error(self, error: BaseException, hook: CodeType | None) -> Decision:
        self.error, self.hook, self.plain_python = error, hook, FAILS
        if self.kind in (FAULTY_HOOK, FAILED_IN_LIBRARY):
            name = f"{class_name(type(self.obj))}.{hook.co_name}" if hook else "pickling it"
            self._reason = f"{name} raised {type(error).__name__}"
        return self


def has_reducer(cls: type, context: SendContext) -> bool:
    """Whether pickle has a reducer for the class, other than the one that @picklable adds for locks."""
    return cls in context.table and not hasattr(context.table[cls], PRIVATE_MARK)


def find_kind(obj: object, context: SendContext, outcomes: tuple[str, ...] | None = None) -> Kind | None:
    for kind in kinds_of(type(obj)):
        if outcomes and kind.plain_python not in outcomes:
            continue
        if has_reducer(type(obj), context) and "reducer" not in kind.traits:
            continue
        if "locked" in kind.traits and has_reducer(_thread.LockType, context):
            continue
        if kind.when is None or kind.when(obj, context):
            return kind
    return None


def kind_of_global(obj: object) -> tuple[Kind | None, SendContext]:
    """The kind that keeps an inherited object from being copied part by part. Nothing is pickled to ask."""
    context = SendContext(Sender(), {}, None, starting=True, reimports=True)
    context.dry = context.inheriting = True
    kinds = (kind for kind in kinds_of(type(obj)) if kind.name not in _COPIED_BY_PARTS)
    return next(
        (kind for kind in kinds if kind.when in (None, fails_alone) or kind.when(obj, context)), None
    ), context


def is_shared(obj: object) -> bool:
    """Whether forked processes have this very object in common."""
    names = [standard_name(dotted_name(base)) for base in mro(type(obj))]
    is_proxy = "multiprocessing.managers.BaseProxy" in names
    is_block = names[0] == "multiprocessing.shared_memory.SharedMemory"
    is_memory = (is_array(obj) and views_shared_memory(obj)) or is_shared_tensor(obj)
    return is_primitive(obj) or is_proxy or is_block or is_memory


def examine(obj: Any, context: SendContext) -> tuple[Decision | None, Any]:
    """The decision, if the object is a culprit, and what to send. Each of its hooks runs once."""
    try:
        if decision := _decide(obj, context):
            return decision, decision.reduction
        return None, _reduce_as_usual(obj, context)
    except Exception as error:
        decision = _classify_failure(obj, error, context)
        return decision, decision.reduction


def _decide(obj: Any, context: SendContext) -> Decision | None:
    """After a slip in spawnsafe's own code there is none, so that the object is not blamed for it."""
    try:
        kind = find_kind(obj, context)
        return Decision(obj, kind, context) if kind else None
    except (AttributeError, LookupError, NameError, AssertionError, ImportError) as error:
        files = [frame.f_code.co_filename for frame in _frames_of(error)]
        if not all(map(is_standard_file, files)) or not files[-1].startswith(
            os.path.dirname(os.path.dirname(__file__))
        ):
            raise
        report_internal_error(error)
        return None


def _frames_of(error: BaseException) -> list[FrameType]:
    stack, traceback = [], error.__traceback__
    while traceback:
        stack.append(traceback.tb_frame)
        traceback = traceback.tb_next
    return stack


def is_users_frame(frame: FrameType) -> bool:
    """Cython's frames in a traceback have made-up file names, which would pass for the user's."""
    is_extension = str(frame.f_globals.get("__file__")).endswith((".so", ".pyd"))
    return is_users_file(frame.f_code.co_filename) and not is_extension


def _is_refusal(error: Exception) -> bool:
    """Whether a library says that the object cannot be pickled, and not that it failed to do so now."""
    if isinstance(error, (TypeError, NotImplementedError, pickle.PicklingError)):
        return True
    words = ("pickl", "serializ", "serialis", "between processes", "getstate")
    return not isinstance(error, (OSError, MemoryError)) and any(word in str(error).lower() for word in words)


def _reduce_as_usual(obj: Any, context: SendContext) -> Any:
    cls = type(obj)
    if has_reducer(cls, context):
        return context.table[cls](obj)
    if cls is FunctionType or issubclass(cls, type):
        return NotImplemented
    reduction = obj.__reduce_ex__(context.protocol)
    if type(reduction) is str:  # a global, which may not be where it claims to be
        pickle.dumps(obj)
    return reduction


def _classify_failure(obj: object, error: Exception, context: SendContext) -> Decision:
    stack = _frames_of(error)
    if isinstance(error, RecursionError) and len(stack) < 30:
        raise error  # the graph is too deep, and this object is only the last straw
    hook = next((frame.f_code for frame in stack if is_users_frame(frame)), None)
    cls = type(obj)
    if defining_class(cls, "__getattr__") and has_builtin_hooks(cls) and not isinstance(error, TypeError):
        try:
            return Decision(obj, FORWARDER, context).set_error(error, hook)
        except Exception:
            return Decision(obj, UNKNOWN, context).set_error(error, hook)
    if hook is None and _is_refusal(error):
        # If a reducer has refused it, as cloudpickle's does a file that is being written, a kind may know it.
        kinds = (kind for kind in kinds_of(cls) if kind.plain_python == FAILS and has_reducer(cls, context))
        kind = next((kind for kind in kinds if kind.when is None or kind.when(obj, context)), UNKNOWN)
        return Decision(obj, kind, context).set_error(error, None)
    return Decision(obj, FAULTY_HOOK if hook else FAILED_IN_LIBRARY, context).set_error(error, hook)


def is_private(cls: type) -> bool:
    return defining_class(cls, PRIVATE_MARK) is not None


def is_held_by_picklable(obj: object) -> bool:
    """Whether a @picklable instance holds the object, at most a few steps down.

    The search goes downward, as the collector does not know who holds a dict or tuple of plain things.
    """
    everything = gc.get_objects()
    classes = {id(cls): cls for cls in map(type, everything)}
    decorated = {key for key, cls in classes.items() if is_private(cls)}
    level = [each for each in everything if id(type(each)) in decorated]
    seen: set[int] = set()
    for _ in range(6):
        found = {id(each): each for each in gc.get_referents(*level) if id(each) not in seen}
        if id(obj) in found:
            return True
        seen.update(found)
        level = [each for each in found.values() if _passes_on(each)]
    return False


def _passes_on(obj: Any) -> bool:
    """Whether what it refers to is sent with it. A module's globals and a class's attributes are not."""
    return not issubclass(type(obj), _NOT_HOLDERS) and not (type(obj) is dict and "__name__" in obj)


class Scope(tuple):
    """A reduce value that knows when it has been dealt with, since picklers drop it right then."""

    close: Callable[[], object]

    def __del__(self) -> None:
        self.close()


def enter_private(reduction: Reduction, context: SendContext) -> Scope:
    """Counts as inside a @picklable instance for as long as the pickler works on the result."""

    def leave() -> None:
        context.private -= 1

    scope = Scope(reduction)
    scope.close = leave
    context.private += 1
    return scope


def keep_and_send(reduction: Any) -> tuple[Any, Any]:
    """A reduce value to keep and one to send: its item iterators can be read only once."""
    if not isinstance(reduction, tuple):
        return None, reduction
    if len(reduction) < 4:
        return (plain := tuple(reduction)), plain
    items = [None if each is None else list(each) for each in reduction[3:5]]
    again = [None if each is None else iter(each) for each in items]
    return (*reduction[:3], *items), (*reduction[:3], *again, *reduction[5:])
