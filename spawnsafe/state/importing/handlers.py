"""The exit handlers, finalizers and fork hooks that the program registers while a worker imports it.

A forked worker runs the fork hooks and none of the others, since those are for what the parent owns.
"""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from contextlib import contextmanager
from multiprocessing import util

from spawnsafe.program.modules import is_program_module
from spawnsafe.system import cpython

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from spawnsafe.state.importing.top_level import TopLevel


class Handlers:
    def __init__(self, top_level: TopLevel) -> None:
        self._top_level = top_level
        self._at_exit: list[tuple[Callable[[], object], tuple]] = []  # how to cancel it, and its call
        self._at_fork: list[Callable[[], object]] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        notes: list[tuple[Any, str, Any]] = [
            (
                atexit,
                "register",
                lambda f, /, *args, **_: self._at_exit.append((lambda: atexit.unregister(f), (f, *args))),
            ),
            (
                weakref.finalize,
                "__init__",
                lambda own, obj, f, /, *args, **_: self._at_exit.append((own.detach, (f, *args))),
            ),
            (util.Finalize, "__init__", self._note_finalize),
            (os, "register_at_fork", lambda after_in_child=int, **_: self._at_fork.append(after_in_child)),
            (
                util,
                "register_after_fork",
                lambda obj, func: self._at_fork.append(lambda: _unless_run(obj, func)),
            ),
        ]
        originals = [(owner, name, getattr(owner, name)) for owner, name, _ in notes if hasattr(owner, name)]
        for owner, name, note in notes:
            if hasattr(owner, name):
                setattr(owner, name, self._wrap(getattr(owner, name), note))
        try:
            yield
        finally:
            for owner, name, original in originals:
                setattr(owner, name, original)

    def _note_finalize(
        self, own: Any, obj: object, callback: object, args: tuple = (), *_: Any, **__: Any
    ) -> None:
        self._at_exit.append((own.cancel, (callback, *args)))

    def _wrap(self, register: Any, note: Any) -> Any:
        def noting_register(*args: Any, **kwargs: Any) -> Any:
            result = register(*args, **kwargs)
            if is_program_module(sys._getframe(1).f_globals.get("__name__")) and self._top_level.caller():
                note(*args, **kwargs)
            return result

        return noting_register

    def act_as_forked(self, is_parents: Callable[[tuple], bool], *, with_fork_hooks: bool) -> None:
        """A handler that is given a path which this import has made still cleans that up."""
        at_exit, at_fork, self._at_exit, self._at_fork = self._at_exit, self._at_fork, [], []
        for cancel, call in at_exit:
            paths = [each for each in call[1:] if isinstance(each, (str, os.PathLike))]
            if not any(map(self._top_level.is_own, paths)) and is_parents(call):
                cancel()
        for hook in at_fork if with_fork_hooks else ():
            hook()


def _unless_run(obj: object, function: Callable[[object], object]) -> None:
    """Runs a hook, and keeps multiprocessing from running it again, as it does in a fork server's workers."""
    registry = vars(util)["_afterfork_registry"] if cpython.supports(cpython.FORK_HOOKS) else {}
    for key in [key for key in list(registry) if key[1:] == (id(obj), function)]:
        del registry[key]
    function(obj)
