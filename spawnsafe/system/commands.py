"""Finds a command on PATH, and lets it take this process's place."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import NoReturn


def find(name: str) -> str | None:
    """The file on PATH that this word names, unless Python itself could run something of that name."""
    if name == "-" or os.path.dirname(name) or name.endswith(".py"):
        return None
    # A project's folder often has the name of its command.
    if os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py")):
        return None
    import shutil

    return shutil.which(name)


def other_python(path: str) -> str | None:
    """The interpreter on a script's first line, if that is a Python from another folder than ours."""
    try:
        with open(path, "rb") as file:
            line = os.fsdecode(file.readline(1024))
    except OSError:
        return None
    python = next(iter(line[2:].split()), "") if line.startswith("#!") else ""
    folder, name = os.path.split(python)
    is_ours = os.path.realpath(folder) == os.path.realpath(os.path.dirname(sys.executable))
    return python if name.startswith("python") and not is_ours else None


def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Runs the command in place of this process."""
    import signal

    if os.name == "nt":  # where `exec` returns to the shell at once
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)
        raise SystemExit(subprocess.call(command, env=environment))
    # Python ignores these, and so would the command.
    before = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execve(command[0], command, environment)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
