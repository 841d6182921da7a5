"""Has a template import the packages while the program is still importing them itself.

That is a guess. Whether the template is used is decided at the first worker's start, by the usual rules.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from contextlib import suppress
from importlib.machinery import PathFinder
from multiprocessing import context

from spawnsafe.fast import fork_server
from spawnsafe.program.ownership import is_installed_file, is_users_file, module_vars

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LARGE = 20  # entries in the folder of a package whose import is likely to take a while
_MOST_SECONDS = 0.25  # to spend on reading the program again and again


def _is_large(file: object) -> bool:
    if type(file) is not str or not is_installed_file(file) or os.path.basename(file) != "__init__.py":
        return False
    return len(os.listdir(os.path.dirname(file))) >= _LARGE


def _may_spawn() -> bool:
    """Whether that is the default, or the script or its arguments name such a start method."""
    default: Any = context._default_context
    method = (default._actual_context or default._default_context).get_start_method()
    if method == "spawn" or (method == "forkserver" and not fork_server.is_warm_already()):
        return True
    with open(module_vars(sys.modules["__main__"]).get("__file__", ""), "rb") as script:
        text = script.read() + os.fsencode(" ".join(sys.argv[1:]))
    return b"spawn" in text.replace(b"spawnsafe", b"") or b"forkserver" in text


def _is_programs_import() -> bool:
    frame: Any = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib._", "_frozen_", "spawnsafe.")):
        frame = frame.f_back
    return bool(frame) and frame.f_code.co_name == "<module>" and is_users_file(frame.f_code.co_filename)


class _Follower:
    """An import finder that finds nothing. It sees the program begin to import each package."""

    def __init__(self) -> None:
        self._has_begun = False
        self._spent = 0.0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        with suppress(Exception):  # nothing here may look like a failure of the program's own import
            if path is None and name not in sys.stdlib_module_names and _is_programs_import():
                if is_installed_file(file := getattr(PathFinder.find_spec(name), "origin", None) or ""):
                    self.catch_up([file], name)

    def catch_up(self, files: list[object], importing: str | None) -> None:
        if not (self._has_begun or any(map(_is_large, files))):
            return
        began, goes_on = time.thread_time(), False
        try:
            if self._has_begun or _may_spawn():
                from spawnsafe.fast.template_choice import warm_early

                self._has_begun, goes_on = True, warm_early(importing)
        finally:
            self._spent += time.thread_time() - began
            if not goes_on or self._spent > _MOST_SECONDS:
                self.withdraw()

    def withdraw(self) -> None:
        # A new list, as an import may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


_follower: _Follower | None = None


def begin() -> None:
    global _follower
    if _follower is None and len(os.sched_getaffinity(0)) > 1:
        sys.meta_path.insert(0, _follower := _Follower())
        atexit.register(_follower.withdraw)  # that list outlives every module: see `system.weakly`
        packages = [each for name, each in sys.modules.copy().items() if "." not in name]
        with suppress(Exception):
            _follower.catch_up([module_vars(each).get("__file__") for each in packages], None)
