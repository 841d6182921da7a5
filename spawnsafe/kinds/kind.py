"""What a kind is, and what it is told about the journey."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable

from spawnsafe.report.outcomes import LEFT_BEHIND

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Reduction = tuple[Any, ...]

# What plain Python does with the object.
FAILS = "fails"  # pickling raises
LOAD_FAILS = "doomed"  # it pickles, and the worker is sure to fail
LOAD_MAY_FAIL = "doubtful"  # it pickles, and the worker is likely to fail
DIFFERS = "differs"  # it arrives, but not as it would under fork
FINE = "fine"  # it arrives; fix mode only sends it in a sturdier way

# Edits that can be spelled out when the culprit is an attribute of one of the user's classes.
PER_PROCESS = "per_process"
PICKLABLE = "picklable"


class Unmovable(Exception):
    """Raised by `carry` when this one object of the kind has no equivalent. It holds the reason."""


class Sender:
    """What a kind may ask of whoever sends the payload."""

    replaces_fork = False  # the receiver is a starting worker that is to get what a forked one would
    memory: Any = None  # that of the arrays and tensors that it has pickled

    def is_direct(self, obj: object) -> bool:
        """Whether the object is itself the target, an argument, an item or a result."""
        return False

    def holds(self, obj: object) -> bool:
        """Whether the payload is known to have a strong reference to the object."""
        return False

    def has_passed_on(self, module: str, name: str) -> bool:
        """Whether the receiver inherits this global, or has done so."""
        return True

    def copes_with(self, decision: Any) -> bool:
        """Whether the pool's own serializer can send this culprit, which is then none."""
        return False

    def own_reduction(self, decision: Any) -> Reduction | None:
        """How that serializer sends a culprit that spawnsafe cannot carry."""
        return None

    def is_handled(self, error: Exception) -> bool:
        """Whether the program catches this error of pickling the payload, as it does under fork."""
        return False

    def store(self, buffers: list[memoryview], segments: list[Any]) -> list[Any]:
        """A stored copy of each buffer, in one of these segments, for a starting worker to map."""
        raise NotImplementedError


class SendContext:
    """One payload on its way."""

    dry = False  # only looking: nothing may be flushed or opened
    inheriting = False  # these are globals, of which fork gives each worker a private copy
    private = 0  # how many @picklable instances enclose the object at hand

    def __init__(
        self, sender: Sender, table: Any, protocol: int | None, *, starting: bool, reimports: bool
    ) -> None:
        self.sender, self.table = sender, table
        self.protocol = pickle.DEFAULT_PROTOCOL if protocol is None else protocol
        if self.protocol < 0:
            self.protocol = pickle.HIGHEST_PROTOCOL
        self.starting = starting  # descriptors and shared memory can be handed over
        self.reimports = reimports  # the receiver has imported the program for itself
        self.shared: dict[object, Any] = {}  # stand-ins that several objects must have in common
        # By class, what has offered to reduce further instances unexamined. It returns None to decline one.
        self.shortcuts: dict[type, Callable[[Any, SendContext], Reduction | None]] = {}
        self.when_pickled: list[Callable[[Sender], None]] = []  # called once all objects have been met


class Call:
    """Arrives as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.reduction = function, args

    def __reduce__(self) -> Reduction:
        return self.reduction


class Kind:
    """One row of the table. `types` are dotted names, so that no package need be imported."""

    def __init__(
        self,
        name: str,
        types: str,
        *,
        why: str | Callable[[Any], str] = "",
        fix: str = "",
        edit: str | None = None,
        when: Callable[[Any, SendContext], object] | None = None,
        carry: Callable[[Any, SendContext], Reduction] | None = None,
        parts: Callable[[Any], Iterable[tuple[str, object]]] | None = None,
        label: Callable[[Any], str] | None = None,
        plain_python: str = FAILS,
        otherwise: str = LEFT_BEHIND,
        traits: str = "",
    ) -> None:
        self.name, self.types = name, types.split()
        self.why, self.fix, self.edit, self.label = why, fix, edit, label
        self.when, self.carry, self.plain_python, self.otherwise = when, carry, plain_python, otherwise
        self.parts = parts  # the steps to what `carry` sends, where they are not plain attributes
        self.traits = frozenset(traits.split())


# Traits, as `Kind` takes them:
#   channel    refused when it is itself an argument, since it was meant to be shared
#   code       a function or class, which has a line of its own
#   locked     fails only through its locks, so not in a program that has taught pickle about locks
#   reducer    applies although multiprocessing has a reducer for the type
#   reopens    is rebuilt from a path, which may be gone by the time that it arrives
#   subclass   `carry` also suits subclasses
#   whole      what is carried inside it is not listed


class _Sink:
    write = staticmethod(lambda data: None)


SINK = _Sink()


def error_alone(obj: object, context: SendContext) -> Exception | None:
    """What plain pickle, which duplicates no descriptor, raises for this one object."""
    try:
        pickle.Pickler(SINK, context.protocol).dump(obj)
    except Exception as error:
        return error.with_traceback(None)
    return None


def fails_alone(obj: object, context: SendContext) -> bool:
    return error_alone(obj, context) is not None
