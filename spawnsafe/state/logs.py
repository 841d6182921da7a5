"""Logging that the parent configured at run time."""

from __future__ import annotations

import sys

from spawnsafe.program.ownership import class_module, class_name, is_users_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CONFIGURING = frozenset({"basicConfig", "addHandler", "dictConfig", "fileConfig", "handlers"})
_UNTOUCHED: tuple = (0, True, False, [])
_UNTOUCHED_ROOT: tuple = (30, True, False, [])


def _is_a_librarys(name: str) -> bool:
    """Whether the logger is a library's. A library sets up its own handlers when the worker imports it."""
    package = name.partition(".")[0]
    return package in sys.modules and not is_users_module(package)


def _handlers(name: str, logger: Any) -> list:
    return (
        []
        if _is_a_librarys(name)
        else [h for h in logger.handlers if not class_module(type(h)).startswith("_pytest")]
    )


def _loggers() -> dict[str, Any]:
    import logging

    named = {
        name: each for name, each in list(logging.root.manager.loggerDict.items()) if hasattr(each, "level")
    }
    return {"": logging.root, **named}


def _signature(name: str, logger: Any) -> tuple:
    """What tells one configuration of a logger from another.

    File names are left out, as one with the time or pid in it differs at each import.
    """
    handlers = [
        (class_name(type(h)), h.level, getattr(h.formatter, "_fmt", None)) for h in _handlers(name, logger)
    ]
    return logger.level, logger.propagate, logger.disabled, handlers


def describe(*, with_handlers: bool) -> tuple | None:
    """The arguments for `inherit`, or None if the program has left logging alone."""
    if "logging" not in sys.modules:
        return None
    loggers = _loggers()
    signatures = {name: _signature(name, logger) for name, logger in loggers.items()}
    changed = {
        name: each for name, each in signatures.items() if each != (_UNTOUCHED if name else _UNTOUCHED_ROOT)
    }
    disabled = loggers[""].manager.disable
    if all(map(_is_a_librarys, changed)) and not disabled:
        return None
    parts = (
        {name: (_handlers(name, loggers[name]), loggers[name].filters) for name in changed}
        if with_handlers
        else None
    )
    return changed, disabled, set(filter(_is_a_librarys, changed)), parts


def inherit(signatures: dict[str, tuple], disabled: int, libraries: set[str], parts: dict | None) -> None:
    import logging

    own = {name: _signature(name, logging.getLogger(name)) for name in signatures}
    differing = {name for name in signatures if own[name] != signatures[name]}
    if parts is not None:
        logging.disable(disabled)
        for name in differing:
            logger = logging.getLogger(name)
            logger.setLevel(signatures[name][0])
            if name not in libraries:
                logger.propagate, logger.disabled = signatures[name][1:3]
                logger.handlers, logger.filters = parts[name]
    if differing - libraries:
        _warn_at_first_record(
            signatures, {name: own[name] for name in differing - libraries}, parts is not None
        )


def _warn_at_first_record(signatures: dict[str, tuple], stale: dict[str, tuple], repaired: bool) -> None:
    import logging

    original = logging.Logger.isEnabledFor

    def matters(logger: Any, level: int) -> bool:
        chain = {}
        while logger:
            chain["" if logger is logging.root else logger.name], logger = logger, logger.parent
        if not repaired and any(
            _signature(name, chain[name]) != stale[name] for name in chain.keys() & stale
        ):
            return False  # the worker has configured it for itself
        threshold = next(
            filter(None, (signatures.get(name, _UNTOUCHED)[0] for name in chain)), logging.WARNING
        )
        return level >= threshold and not stale.keys().isdisjoint(chain)

    def is_enabled_for(self: Any, level: int) -> bool:
        enabled = original(self, level)
        if logging.Logger.isEnabledFor is is_enabled_for and matters(self, sys.maxsize if enabled else level):
            logging.Logger.isEnabledFor = original  # type: ignore[method-assign]
            _warn(repaired)
        return enabled

    logging.Logger.isEnabledFor = is_enabled_for  # type: ignore[method-assign]


def _warn(repaired: bool) -> None:
    from spawnsafe.state.findings import warn_here

    reason = "the parent configured logging after import, and a worker starts without those settings"
    warn_here(
        "logging",
        "logging",
        "configuration",
        reason,
        "configure logging in the worker too, as in a pool's initializer",
        repaired,
    )
