"""Decides what starts a worker in fast mode: a template, a spare worker, or neither."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import weakref
from contextlib import nullcontext
from functools import partial
from multiprocessing import spawn

from spawnsafe.fast import fork_server
from spawnsafe.fast.payload import bulk
from spawnsafe.fast.preload.imports import Preload, heaviest
from spawnsafe.hooks.start import parent
from spawnsafe.send import leases, roots
from spawnsafe.system import cpython, hash_seed, settings
from spawnsafe.system.weakly import at_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.fast.template.template import Template

_MOST_TEMPLATES = 3
_WORTH_A_TEMPLATE = 3  # with no package to import, it takes about this many workers to pay for one
_light_starts = itertools.count()
_templates: list[Template] = []
_early: list[Template] = []  # one that has been started ahead of the first worker
_has_chosen = False
_faults: dict[str, str] = {}  # the modules that no template may import, and what importing each does
_preloads: weakref.WeakKeyDictionary[Any, Preload] = weakref.WeakKeyDictionary()
_choosing = threading.Lock()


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
        from spawnsafe.fast.template.template import Template

        if (_early and (template := _early.pop()).finish(modules)) or (template := Template()).finish(
            modules
        ):
            _templates.append(template)
            return template
        if (report := template.report).imported == len(modules):
            raise OSError(0, "it ends by itself")
        _faults[modules[report.imported]] = str(report.fault)


def warm_early(importing: str | None) -> bool:
    """Has a template import what this process has, as far as `importing`. Returns whether more may follow."""
    if (
        _has_chosen
        or not settings.fast
        or settings.root_pid != os.getpid()
        or not cpython.supports(cpython.TEMPLATE)
    ):
        return False
    preload = Preload(importing=importing)
    if importing in preload.too_late or _patches_modules():
        return False
    if not preload.modules or (importing and importing not in preload.modules):
        return True
    with _choosing:
        if not _early:
            from spawnsafe.fast.template.template import Template

            with hash_seed.passed_on() if settings.fix else nullcontext():
                _early.append(Template(is_early=True))
        return _early[0].ask_for(
            preload.modules[: preload.modules.index(importing) + 1 if importing else None]
        )


def _patches_modules() -> bool:
    return "gevent.monkey" in sys.modules or "eventlet.patcher" in sys.modules


def _preload_for(process: Any, method: str) -> Preload:
    """Workers that start together have the same code, and looking through a dataset for it takes a while."""
    if (batch := roots.batch_of(process)) is None:
        return Preload(process)
    if batch not in _preloads:
        uses = bulk.uses_for(process, method) if leases.more_will_start() else []
        _preloads[batch] = Preload(process, [use.bulk for use in uses])
    return _preloads[batch]


def _choose(preload: Preload, method: str) -> Template | None:
    """The template that starts this worker. Where there is a reason to do without one, it is said."""
    template, reason = None, None
    if sys.platform == "linux" and cpython.supports(cpython.TEMPLATE):
        try:
            with _choosing:
                template = _template_for(preload.modules)
            reason = template.reason_unusable() if template else None
        except OSError as error:
            reason = f"a template cannot be started: {error.strerror}"
    if name := heaviest(preload.too_late, template.report.packages if template else set()):
        _say(
            f"each worker imports {name} for itself, because {preload.stopped_at} runs first and may"
            f" affect it; if it does not, import {name} before that"
        )
    if reason:
        _say(f"workers start by plain {method}, because {reason}")
    return None if reason else template


def _start(process: Any, method: str, original: Any) -> Any:
    if getattr(sys, "frozen", False) or (method == "forkserver" and fork_server.is_warm_already()):
        return original(process)
    spawn._check_not_importing_main()  # type: ignore[attr-defined]
    parent.survey_program()
    if _patches_modules():
        _say(f"workers start by plain {method}, because the program patches modules before its imports")
        return original(process)
    template = _choose(preload := _preload_for(process, method), method)
    start = partial(template.start, method=method) if template else original
    is_slow = heaviest(preload.modules, template.report.packages if template else set())
    if not (is_slow and method == "spawn" and cpython.supports(cpython.SPARES)):
        return start(process)
    from spawnsafe.fast.spares import spares

    return spares.start(process, preload.modules, start)


def popen(process: Any, method: str, original: Any) -> Any:
    """Starts a worker in the quickest way that fits, which may be by the `original` Popen."""
    global _has_chosen
    _has_chosen = True
    try:
        return _start(process, method, original)
    finally:
        with _choosing:
            while _early:
                _early.pop().stop()


def _let_go_in_child() -> None:
    global _choosing
    _choosing = threading.Lock()
    for templates in (_templates, _early):
        while templates:
            templates.pop().let_go()


at_fork(after_in_child=_let_go_in_child)
