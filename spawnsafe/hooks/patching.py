"""Patches that can be undone exactly, and that wait until their module is imported."""

from __future__ import annotations

import atexit
import sys

from spawnsafe.system.loaders import find_with

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_ABSENT = object()


def hide_our_frames(error: BaseException) -> None:
    """Takes spawnsafe's frames out of the traceback.

    They would only come between the user and the lines that matter.
    """
    kept, entry = [], error.__traceback__
    while entry:
        if not entry.tb_frame.f_globals.get("__name__", "").startswith("spawnsafe."):
            kept.append(entry)
        entry = entry.tb_next
    if kept and error.__traceback__:
        for outer, inner in zip([error.__traceback__, *kept], [*kept, None], strict=True):
            outer.tb_next = inner
        error.__traceback__ = kept[0]


class Patches:
    """A set of patches. It is also an import finder, for as long as some module is awaited."""

    def __init__(self) -> None:
        self._applied: list[tuple[object, str, object, object]] = []
        self._awaited: dict[str, Callable[[Any, Patches], None]] = {}

    def set(self, owner: Any, name: str, value: object) -> None:
        self._applied.append((owner, name, vars(owner).get(name, _ABSENT), value))
        setattr(owner, name, value)

    def on_import(self, module: str, patch: Callable[[Any, Patches], None]) -> None:
        if module in sys.modules:
            __import__(module)  # waits, if another thread is halfway through it
            patch(sys.modules[module], self)
            return
        self._awaited[module] = patch
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            atexit.register(self._stop_waiting)  # that list outlives every module: see `system.weakly`

    def _stop_waiting(self) -> None:
        self._awaited.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._awaited:
            return None
        return find_with(self, name, path, self._run_and_patch)

    def _run_and_patch(self, module: ModuleType, execute: Callable[[], None]) -> None:
        execute()
        if patch := self._awaited.pop(module.__name__, None):
            patch(module, self)

    def undo(self) -> None:
        """Puts the originals back.

        A patch that someone else has since wrapped stays where it is. Ours do nothing while we are off.
        """
        self._stop_waiting()
        atexit.unregister(self._stop_waiting)
        for owner, name, original, value in reversed(self._applied):
            if vars(owner).get(name) is not value:
                continue
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
        self._applied.clear()
