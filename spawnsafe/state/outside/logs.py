"""The settings of `logging`, with one for each logger, and those of loguru."""

from __future__ import annotations

import atexit
import sys

from spawnsafe.program.modules import is_program_module
from spawnsafe.program.ownership import class_module, class_name
from spawnsafe.state.outside.setting import Setting, accessors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOGGER = "logger "  # and its name
_SET_BY = "basicConfig dictConfig fileConfig addHandler setLevel handlers"


def _is_inherited(handler: object) -> bool:
    return not class_module(type(handler)).startswith("_pytest")


def _is_librarys(logger: str) -> bool:
    package = logger.partition(".")[0]
    return package in sys.modules and not is_program_module(package)


def logger_setting(module: str, name: str) -> Setting:
    def read(_: object) -> list:
        logger = sys.modules["logging"].getLogger(name)
        handlers = list(filter(_is_inherited, logger.handlers))
        return [logger.level, logger.propagate, logger.disabled, handlers, list(logger.filters)]

    def write(_: object, value: list) -> None:
        logger = sys.modules["logging"].getLogger(name)
        level, logger.propagate, logger.disabled, handlers, logger.filters = value
        logger.setLevel(level)
        # One that cannot be moved would fail each call. The warning says that it was left behind.
        logger.handlers = [each for each in handlers if class_name(type(each)) != "Placeholder"]

    return Setting(module, LOGGER + name, _SET_BY, read, write, changes_results=not _is_librarys(name))


def loggers() -> list[Setting]:
    """Those that anything has been done to. A library's own is set once the worker imports that library."""
    if "logging" not in sys.modules:
        return []
    found = [logger_setting("logging", "root")]
    for name, each in list(sys.modules["logging"].root.manager.loggerDict.items()):
        if hasattr(each, "level") and (
            each.level or each.handlers or each.filters or each.disabled or not each.propagate
        ):
            package, is_librarys = name.partition(".")[0], _is_librarys(name)
            found += [logger_setting(package, name)] if is_librarys else []
            found += [] if is_librarys and each.handlers else [logger_setting("logging", name)]
    return found


def _write_level_names(logging: Any, names: dict) -> None:
    for level, name in names.items():
        logging.addLevelName(level, name)


def _write_loguru(loguru: Any, core: object) -> None:
    loguru.logger._core = core
    atexit.unregister(loguru.logger.remove)  # it would rotate and compress the parent's files


SETTINGS = [
    Setting(
        "logging", "disabled levels", "disable", lambda m: m.root.manager.disable, lambda m, v: m.disable(v)
    ),
    Setting(
        "logging",
        "level names",
        "addLevelName",
        lambda m: dict(m._levelToName),
        _write_level_names,
        changes_results=False,
    ),
    accessors(
        "logging", "record factory", "getLogRecordFactory", "setLogRecordFactory", changes_results=False
    ),
    accessors("logging", "class of loggers", "getLoggerClass", "setLoggerClass", changes_results=False),
    Setting(
        "logging",
        "captured warnings",
        "captureWarnings",
        lambda m: m._warnings_showwarning is not None,
        lambda m, v: m.captureWarnings(v),
        changes_results=False,
    ),
    Setting("loguru", "sinks", "add configure remove", lambda m: m.logger._core, _write_loguru),
]
