"""Decides which template, if any, starts a worker in fast mode. Without one, `template` is never imported."""

from __future__ import annotations

import itertools
import sys
import threading
from multiprocessing import spawn

from spawnsafe.fast import imports
from spawnsafe.hooks.start import parent
from spawnsafe.system.weakly import at_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.fast.template import Template

_MOST_TEMPLATES = 3
_WORTH_A_TEMPLATE = 3  # with no package to import, it takes about this many workers to pay for one
_light_starts = itertools.count()
_templates: list[Template] = []
_choosing = threading.Lock()


def _server_is_warm_already() -> bool:
    """Whether the program has its own preload list, or the fork server imports the script, as from 3.14."""
    from multiprocessing import forkserver

    imports_script = "init_main_from_path" in forkserver.ForkServer.ensure_running.__code__.co_consts
    return imports_script or forkserver._forkserver._preload_modules != ["__main__"]  # type: ignore[attr-defined]


def _choose(modules: list[str]) -> Template:
    from spawnsafe.fast.template import Template

    packages = imports.packages(modules)
    with _choosing:
        covering = (template for template in _templates if packages <= template.packages)
        template = min(covering, key=lambda template: len(template.packages), default=None)
        if template is None and len(_templates) < _MOST_TEMPLATES:
            _templates.append(template := Template(modules))
        return template or max(_templates, key=lambda template: len(template.packages & packages))


def popen(process: Any, method: str, original: Any) -> Any:
    if getattr(sys, "frozen", False) or (method == "forkserver" and _server_is_warm_already()):
        return original(process)
    spawn._check_not_importing_main()  # type: ignore[attr-defined]
    parent.survey_program()
    if "gevent.monkey" in sys.modules or "eventlet.patcher" in sys.modules:
        reason_unusable: str | None = "the program patches modules before it imports its packages"
    else:
        modules = imports.wanted_by(process)
        if not modules and next(_light_starts) < _WORTH_A_TEMPLATE:
            return original(process)
        try:
            template = _choose(modules)
            reason_unusable = template.reason_unusable()
        except OSError as error:
            reason_unusable = f"a template cannot be started: {error.strerror}"
    if reason_unusable is None:
        return template.start(process, method)
    from spawnsafe.report.publish import say_once

    say_once(f"workers start by plain {method}, because {reason_unusable}")
    return original(process)


def _let_go_in_child() -> None:
    global _choosing
    _choosing = threading.Lock()
    while _templates:
        _templates.pop().let_go()


at_fork(after_in_child=_let_go_in_child)
