"""Changes the default start method, for `--start-method` and `install(start_method=...)`."""

from __future__ import annotations

import multiprocessing

from spawnsafe.hooks.patching import Patches
from spawnsafe.hooks.start.patches import prefer_method
from spawnsafe.system.packages import COPY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

installed: list[tuple[str, Callable[[], None]]] = []  # what `install` has been given, each with its undoing


def change(method: str) -> Callable[[], None]:
    """Also for `multiprocess`. Returns the undoing. The program may still choose for itself."""
    if method not in (methods := sorted(multiprocessing.get_all_start_methods())):
        raise ValueError(f"the start method must be one of {', '.join(methods)}, not '{method}'")
    restore, patches = prefer_method(method), Patches()

    def change_copy(context: Any, patches: Patches) -> None:
        default = context._default_context
        patches.set(default, "_default_context", default.get_context(method))
        patches.set(default, "_actual_context", None)

    def undo() -> None:
        patches.undo()
        restore()

    patches.on_import(f"{COPY}.context", change_copy)
    return undo


def install(method: str) -> None:
    """The same, but `keep_only` undoes it, and a repeated call does nothing."""
    # A worker that is importing the script has its parent's method, which the program may have chosen since.
    is_importing = getattr(multiprocessing.current_process(), "_inheriting", False)
    if not is_importing and not (installed and installed[-1][0] == method):
        installed.append((method, change(method)))


def keep_only(count: int) -> None:
    """Undoes all but the first `count` of the methods that were installed."""
    while len(installed) > count:
        installed.pop()[1]()
