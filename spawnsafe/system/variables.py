"""The environment variables that hold a mode: how they are read, and how `run` sets them for subprocesses."""

from __future__ import annotations

import os
import sys

from spawnsafe.system import settings

MODE = "SPAWNSAFE"
START_METHOD = "SPAWNSAFE_START_METHOD"
PACKAGES = "SPAWNSAFE_PACKAGES"
REPORT = "SPAWNSAFE_REPORT"
_PREFIX = "SPAWNSAFE_PREFIX"  # tells `on_path/sitecustomize.py` which Python `run` was started with

FLAGS = ("fix", "fast", "no-inherit")
_ON_PATH = os.path.abspath(os.path.join(__file__, os.pardir, os.pardir, "on_path"))


def read() -> dict[str, object] | None:
    """The settings that the environment asks for, or None if it leaves spawnsafe off."""
    value = os.environ.get(MODE, "")
    words = value.lower().replace(",", " ").split()
    if words in ([], ["off"]):
        return None
    if not {*words} <= {"explain", *FLAGS}:
        raise ValueError(f"{MODE} must be explain, fix, fast, fix,fast or off, not {value!a}")
    report = os.environ.get(REPORT)
    return {
        "installed": True,
        "fix": "fix" in words,
        "fast": "fast" in words,
        "inherit": "no-inherit" not in words,
        "cli_flags": tuple(flag for flag in FLAGS if flag in words),
        "packages": tuple(os.environ.get(PACKAGES, "").split()),
        "report_file": os.path.abspath(report) if report else None,
        "from_outside": True,
    }


def pass_on(start_method: str | None) -> None:
    """Puts the command line's mode where every Python started from here will find it."""
    values = {
        MODE: ",".join(settings.cli_flags) or "explain",
        START_METHOD: start_method,
        PACKAGES: " ".join(settings.packages),
        REPORT: settings.report_file,
    }
    os.environ.update({name: value for name, value in values.items() if value})
    if not _has_pth_file():
        os.environ[_PREFIX] = sys.prefix
        path = os.environ.get("PYTHONPATH", "")
        if _ON_PATH not in path.split(os.pathsep):
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_ON_PATH, path)))


def _has_pth_file() -> bool:
    """Whether this Python reads the variables by itself. It does not if spawnsafe is only on its path."""
    import site

    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return any(os.path.isfile(os.path.join(folder, "spawnsafe.pth")) for folder in folders)
