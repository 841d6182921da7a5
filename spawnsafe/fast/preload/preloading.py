"""What a template and a spare worker both do: import packages ahead of the worker that will use them."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from multiprocessing import current_process

from spawnsafe.fast.preload import environment
from spawnsafe.program.ownership import MAIN_NAMES, is_users_module
from spawnsafe.system.anonymous import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import NoReturn

FDS_PER_MESSAGE = 250
_MOST_DESCRIPTORS = 256  # that imports are taken to open

writes = environment.Writes()
descriptors: list[int] = []  # those that the parent has sent for this worker


class Inherited:
    """A descriptor of the parent's."""

    def __init__(self, index: int) -> None:
        self.index = index

    def detach(self) -> int:
        return descriptors[self.index]


class WarmUpReport:
    """What the parent is told once the modules are imported, or one is met that must not be."""

    def __init__(self, fault: str | None = None) -> None:
        self.imported = 0  # how many of the modules have been imported safely
        self.fault = fault  # what importing the next one does
        self.packages: set[str] = set()  # all that are loaded
        self.reads = environment.Reads()


class HeldOutput:
    """Keeps back what the imports print, as this process may never be used.

    Not on a terminal, since a package may ask whether it has one.
    """

    def __init__(self) -> None:
        self._held: list[tuple[int, int, AnonymousFile]] = []
        for number in (1, 2):
            with suppress(OSError):
                if not os.isatty(number):
                    self._held.append((number, os.dup(number), file := AnonymousFile()))
                    os.dup2(file.fd, number)

    def is_duplicated(self) -> bool:
        """Whether a package has its own descriptor for it, and so would go on writing there."""
        ours = {1, 2, *(file.fd for _, _, file in self._held)}
        for fd in set(range(_MOST_DESCRIPTORS)) - ours:
            with suppress(OSError):
                if any(os.path.sameopenfile(fd, file.fd) for _, _, file in self._held):
                    return True
        return False

    def release(self) -> None:
        for number, saved, file in self._held:
            os.dup2(saved, number)
            os.close(saved)
            with suppress(OSError), open(file.fd, "rb", closefd=False) as held:
                held.seek(0)
                with open(number, "wb", closefd=False) as stream:
                    stream.write(held.read())
            file.close()


def import_module(name: str) -> None:
    """As an import statement does, so that the last part may be an attribute."""
    module, _, last = name.rpartition(".")
    __import__(module or last, fromlist=[last] if module else [])


def import_all(modules: Iterable[str], argv: list[str], load: Callable[[str], str | None]) -> WarmUpReport:
    """Imports the modules one by one with `load`, which may find fault with one."""
    report, before = WarmUpReport(), {*sys.modules, *MAIN_NAMES}
    sys.argv, current_process().name = argv, "Process"  # a package may ask whether this is "MainProcess"
    try:
        with writes.noting(), report.reads.noting():
            for name in modules:
                if name not in sys.modules:
                    report.fault = load(name)
                    if own := list(filter(is_users_module, sys.modules.keys() - before)):
                        report.fault = f"imports '{min(own)}', which each worker must import for itself"
                    if report.fault:
                        return report
                report.imported += 1
    except Exception as error:
        report.fault = f"raises {type(error).__name__} on its own"
    except SystemExit:
        report.fault = "raises SystemExit on its own"
    except KeyboardInterrupt:
        os._exit(1)
    report.packages = {name for name in sys.modules if "." not in name}
    return report


def end() -> NoReturn:
    """Ends a process that has run none of the program, and has nothing worth the time of tearing down."""
    atexit._run_exitfuncs()
    os._exit(0)
