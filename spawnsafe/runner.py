"""Runs a script or module as `python` itself would.

runpy will not do: it puts the launcher back as `__main__` when the top level returns, after which
threads that outlive it can no longer pickle the script's functions.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib import machinery
from types import ModuleType

from spawnsafe.fast.patches import warm_early

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, TracebackType
    from typing import Any


class NotFound(Exception):
    pass


class Program:
    def __init__(self, prepare: Callable[[ModuleType], CodeType]) -> None:
        self._prepare = prepare

    def run(self) -> None:
        main = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        if "__annotations__" in vars(launcher := sys.modules["__main__"]):
            main.__annotations__ = {}
        sys.modules["__main__"] = sys.modules["__mp_main__"] = main
        try:
            code = self._prepare(main)
            warm_early()
            exec(code, vars(main))
        except NotFound as problem:
            raise SystemExit(f"spawnsafe: {problem}") from None
        except SystemExit:
            raise
        except BaseException:
            # Python goes on to handle it, so that exit codes, Ctrl-C and -i are as they always are.
            _hide_launcher(launcher)
            raise


def _hide_launcher(launcher: ModuleType) -> None:
    theirs = sys.excepthook

    def excepthook(cls: type[BaseException], error: BaseException, traceback: TracebackType | None) -> Any:
        sys.excepthook = theirs
        while traceback and _is_launchers(traceback.tb_frame.f_globals, launcher):
            traceback = traceback.tb_next
        sys.last_traceback = traceback
        return theirs(cls, error.with_traceback(traceback), traceback)

    sys.excepthook = excepthook


def _is_launchers(namespace: dict, launcher: ModuleType) -> bool:
    name = namespace.get("__name__", "")
    return (
        namespace is vars(launcher)
        or name == "runpy"
        or name.startswith(("spawnsafe.", "importlib._", "_frozen_importlib"))
    )


def _put_first_on_path(folder: str, *, always: bool = False) -> None:
    """Replaces the entry that Python made for the launcher, unless -I or -P forbids one."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def find_script(command: list[str]) -> Program:
    name = command[0]
    path = os.path.abspath(name) if os.name == "nt" else os.path.join(os.getcwd(), name)  # as Python does
    if name != "-" and not os.path.exists(path):
        raise NotFound(f"cannot open '{name}': no such file or command")
    sys.argv[:] = command
    if os.path.isdir(path) or path.endswith((".zip", ".pyz")):
        _put_first_on_path(path, always=True)
        return Program(
            lambda main: _load_spec(
                main, machinery.PathFinder.find_spec("__main__", [path]), f"__main__ in {name}"
            )
        )
    _put_first_on_path("" if name == "-" else os.path.dirname(os.path.realpath(path)))
    loader = (machinery.SourcelessFileLoader if path.endswith(".pyc") else machinery.SourceFileLoader)(
        "__main__", path
    )
    try:
        source = sys.stdin.buffer.read() if name == "-" else loader.get_data(path)
    except OSError as error:
        raise NotFound(f"cannot open '{name}': {error.strerror}") from None

    def prepare(main: ModuleType) -> Any:
        filename = "<stdin>" if name == "-" else path
        vars(main).update(__file__=filename, __loader__=loader)
        if "__cached__" in globals():
            vars(main)["__cached__"] = None
        return (
            loader.get_code("__main__")
            if path.endswith(".pyc")
            else compile(source, filename, "exec", dont_inherit=True)
        )

    return Program(prepare)


def find_module(command: list[str]) -> Program:
    """The program for `-m`.

    It is looked for only once spawnsafe is installed, since that imports its packages.
    """
    _put_first_on_path(os.getcwd())
    sys.argv[:] = ["-m", *command[1:]]

    def prepare(main: ModuleType) -> CodeType:
        spec = _find_spec(command[0])
        if spec and spec.submodule_search_locations is not None:
            spec = _find_spec(f"{command[0]}.__main__")
        code = _load_spec(main, spec, command[0])
        sys.argv[0] = spec.origin
        return code

    return Program(prepare)


def _find_spec(name: str) -> Any:
    from importlib.util import find_spec

    try:
        return find_spec(name) if name and not name.startswith(".") else None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # it is there, and something that its package imports is not
        return None


def _load_spec(main: ModuleType, spec: Any, name: str) -> CodeType:
    code = spec.loader.get_code(spec.name) if spec and hasattr(spec.loader, "get_code") else None
    if code is None:
        raise NotFound(f"no module named '{name}' that can be run")
    vars(main).update(__file__=spec.origin, __loader__=spec.loader, __package__=spec.parent, __spec__=spec)
    if "__cached__" in globals():
        vars(main)["__cached__"] = spec.cached
    return code
