"""Decides which template, if any, starts a worker in fast mode. Without one, `template` is never imported."""

from __future__ import annotations

import itertools
import sys
import threading
import weakref
from multiprocessing import spawn

from spawnsafe.fast.imports import Preload
from spawnsafe.hooks.start import parent
from spawnsafe.send import roots
from spawnsafe.system.weakly import at_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.fast.template import Template

_MOST_TEMPLATES = 3
_WORTH_A_TEMPLATE = 3  # with no package to import, it takes about this many workers to pay for one
_light_starts = itertools.count()
_templates: list[Template] = []
_faults: dict[str, str] = {}  # the modules that no template may import, and what importing each does
_preloads: weakref.WeakKeyDictionary[Any, Preload] = weakref.WeakKeyDictionary()
_choosing = threading.Lock()


def _server_is_warm_already() -> bool:
    """Whether the program has its own preload list, or the fork server imports the script, as from 3.14."""
    from multiprocessing import forkserver

    imports_script = "init_main_from_path" in forkserver.ForkServer.ensure_running.__code__.co_consts
    return imports_script or forkserver._forkserver._preload_modules != ["__main__"]  # type: ignore[attr-defined]


def _say(text: str) -> None:
    from spawnsafe.report.publish import say_once

    say_once(text)


def _before_first_fault(modules: list[str]) -> list[str]:
    """The modules after one at fault are left out too, as its import may have an effect on theirs."""
    for at, name in enumerate(modules):
        if name in _faults:
            _say(f"each worker imports {name} for itself, because that import {_faults[name]}")
            return modules[:at]
    return modules


def _template_for(modules: list[str]) -> Template | None:
    """One that has imported these modules, or the first of them, and nothing else. It may be started now."""
    while True:
        modules = _before_first_fault(modules)
        if not modules and next(_light_starts) < _WORTH_A_TEMPLATE:
            return None
        fitting = (each for each in _templates if each.modules == modules[: len(each.modules)])
        best = max(fitting, key=lambda each: len(each.modules), default=None)
        is_enough = best and {name.partition(".")[0] for name in modules} <= best.report.packages
        if is_enough or len(_templates) >= _MOST_TEMPLATES:
            return best
        from spawnsafe.fast.template import Template

        if (report := (template := Template(modules)).report).fault is None:
            _templates.append(template)
            return template
        if report.imported == len(modules):
            raise OSError(0, "it ends by itself")
        _faults[modules[report.imported]] = report.fault


def _preload_for(process: Any) -> Preload:
    """Workers that start together have the same code, and looking through a dataset for it takes a while."""
    if (batch := roots.batch_of(process)) is None:
        return Preload(process)
    return _preloads.get(batch) or _preloads.setdefault(batch, Preload(process))


def _choose(process: Any, method: str) -> Template | None:
    """The template that starts this worker. Where there is a reason to do without one, it is said."""
    template, reason = None, None
    if "gevent.monkey" in sys.modules or "eventlet.patcher" in sys.modules:
        reason = "the program patches modules before it imports its packages"
    else:
        preload = _preload_for(process)
        try:
            with _choosing:
                template = _template_for(preload.modules)
            reason = template.reason_unusable() if template else None
        except OSError as error:
            reason = f"a template cannot be started: {error.strerror}"
        if name := preload.heavy_package_missed(template.report.packages if template else set()):
            _say(
                f"each worker imports {name} for itself, because {preload.stopped_at} runs first and may"
                f" affect it; if it does not, import {name} before that"
            )
    if reason:
        _say(f"workers start by plain {method}, because {reason}")
    return None if reason else template


def popen(process: Any, method: str, original: Any) -> Any:
    """Starts a worker from a template if one fits, and otherwise by the `original` Popen."""
    if getattr(sys, "frozen", False) or (method == "forkserver" and _server_is_warm_already()):
        return original(process)
    spawn._check_not_importing_main()  # type: ignore[attr-defined]
    parent.survey_program()
    template = _choose(process, method)
    return template.start(process, method) if template else original(process)


def _let_go_in_child() -> None:
    global _choosing
    _choosing = threading.Lock()
    while _templates:
        _templates.pop().let_go()


at_fork(after_in_child=_let_go_in_child)
