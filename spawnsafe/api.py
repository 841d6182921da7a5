"""The public functions."""

from __future__ import annotations

import multiprocessing  # noqa: F401 (first, as this applies what SPAWNSAFE asks for: see `startup`)
import os
import sys

from spawnsafe import activation, default_method
from spawnsafe.fast.patches import warm_early
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    from spawnsafe.report.model import Report

    Class = TypeVar("Class", bound=type)
    Result = TypeVar("Result")


class Installation:
    """What `install` returns. As a `with` block, it restores the mode that was in force before."""

    def __init__(self) -> None:
        self._before, self._methods_before = settings.snapshot(), len(default_method.installed)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exc_info: object) -> None:
        activation.configure(self._before)
        default_method.keep_only(self._methods_before)


def install(
    *,
    fix: bool = False,
    fast: bool = False,
    inherit: bool = True,
    packages: Iterable[str] = (),
    start_method: str | None = None,
) -> Installation:
    """Explains failures to move things between processes, here and in every worker started from here.

    With `fix`, also repairs what can be repaired. With `fast`, starts workers faster.
    Without `inherit`, a worker keeps all that its own import of the program defines. `packages` names
    installed packages that count as the program's own. `start_method` changes the platform's default.
    A script's own call does not switch off what `spawnsafe run` or SPAWNSAFE has asked for.
    """
    installation = Installation()
    if start_method is not None:
        default_method.install(start_method)
    cli_flags, named = settings.cli_flags, [packages] if isinstance(packages, str) else packages
    if getattr(sys, "frozen", False):  # there the script lies among the standard library's files
        named = [*named, settings.SCRIPT]
    modes = {
        "fix": fix or "fix" in cli_flags,
        "fast": fast or "fast" in cli_flags,
        "inherit": inherit and "no-inherit" not in cli_flags,
        "packages": tuple(dict.fromkeys([*settings.packages, *named])),
    }
    activation.configure(
        {"installed": True, "calls_only": False, "root_pid": settings.root_pid or os.getpid(), **modes}
    )
    warm_early()
    return installation


def uninstall() -> None:
    """Undoes `install`. Classes decorated with `picklable` keep working."""
    activation.configure({"installed": False, "fix": False, "fast": False, "packages": ()})
    default_method.keep_only(0)


def check(obj: object) -> Report:
    """Says what would keep `obj` from reaching a spawned worker. It understands a DataLoader."""
    from spawnsafe.send.check import check

    return check(obj)


def picklable(cls: Class) -> Class:
    """Makes this class's instances, and all that they hold, reach workers as in fix mode.

    For `copy`, `pickle` and `torch.save` it only renews locks.
    """
    if not isinstance(cls, type):
        raise TypeError("@spawnsafe.picklable decorates a class")
    from spawnsafe.kinds import table
    from spawnsafe.kinds.classify import PRIVATE_MARK
    from spawnsafe.repair.locks import renew_locks_within

    if PRIVATE_MARK not in vars(cls):
        setattr(cls, PRIVATE_MARK, True)
        renew_locks_within(cls)
        table.forget()
        activation.configure({"has_decorated": True})
    return cls


def register(type_or_dotted_name: type | str, reducer: Callable[[Any], Any]) -> None:
    """Tells fix mode and `picklable` how to carry a type. `reducer(obj)` returns what `__reduce__` would."""
    from spawnsafe.kinds import table

    table.register(type_or_dotted_name, reducer)


def in_every_worker(function: Callable[..., Result], /, *args: object, **kwargs: object) -> Result:
    """Calls the function now, and in each worker that is spawned later, before it loads its payload.

    It is for setting up a library. It reaches grandchildren too, and needs no `install`.
    """
    result = function(*args, **kwargs)
    settings.worker_calls.append((_call_in_worker, function, args, kwargs))
    # Without the patches on pools, an error in it would have workers replaced for ever.
    quiet = {} if settings.installed else {"installed": True, "calls_only": True, "root_pid": os.getpid()}
    activation.configure({"has_decorated": True, **quiet})
    return result


_matched: set[int] = set()


def _call_in_worker(function: Callable[..., object], args: tuple, kwargs: dict) -> None:
    """Makes the parent's call, unless this worker's import of the program has made it already."""
    own = (at for at, call in enumerate(settings.worker_calls) if at not in _matched)
    name = getattr(function, "__qualname__", type(function))
    at = next(
        (
            at
            for at in own
            if getattr(made := settings.worker_calls[at][1], "__qualname__", type(made)) == name
        ),
        None,
    )
    if at is None:
        from spawnsafe.state.importing import imports

        for inheritance in imports.of_this_process().inheritances:
            inheritance.leave_to((function, args, kwargs))
        in_every_worker(function, *args, **kwargs)
    _matched.add(len(settings.worker_calls) - 1 if at is None else at)
