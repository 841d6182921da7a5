"""Stands around a worker's imports of the program, and listens for the code that it is sent."""

from __future__ import annotations

import atexit
import runpy
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

from spawnsafe.program import namespaces, tokens
from spawnsafe.program.ownership import MAIN_NAMES, is_users_file
from spawnsafe.state.importing.environment import kept_from_import
from spawnsafe.state.importing.top_level import TopLevel
from spawnsafe.state.importing.writers import WRITERS, announce_writes
from spawnsafe.system import audit, settings
from spawnsafe.system.loaders import find_with

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator
    from types import CodeType, ModuleType
    from typing import Any

    from spawnsafe.state.inheritance import Inheritance
    from spawnsafe.system.anonymous import AnonymousFile

_NOT_THE_PROGRAMS = sys.stdlib_module_names | {"spawnsafe"}


class Imports:
    """A worker has one. A fork server that imports the script makes it, and its workers go on with it."""

    def __init__(self, *, fix: bool) -> None:
        self.inheritances: list[Inheritance] = []  # from the parent first, and then from its ancestors
        self.snapshots: list[AnonymousFile] = []  # from which they are read, once the script is imported
        self.fix = fix
        self.replaces_fork = False  # whether an import is to leave the process as the parent's was
        self._top_level = TopLevel(fix=fix)
        self._handlers: Any = None
        self.arrived: dict[int, dict] = {}  # for each inheritance, the objects that came with the payload
        self._depth = 0
        self._script: ModuleType | None = None
        self._seen: set[object] = set()
        self._expected: list[tuple[str, str]] = []  # what a pickle has asked of modules yet to be imported

    @contextmanager
    def of_script(self) -> Iterator[None]:
        """Around multiprocessing's import of the script."""
        original = runpy._run_code  # type: ignore[attr-defined]

        def run_code(code: CodeType, names: dict, *args: Any, **kwargs: Any) -> dict:
            runpy._run_code = original  # type: ignore[attr-defined]
            self._script = sys.modules.get("__mp_main__")
            self._run(partial(original, code, names, *args, **kwargs), names)
            return names

        runpy._run_code = run_code  # type: ignore[attr-defined]
        self._watch_imports(True)
        for name in WRITERS.keys() & sys.modules.keys():
            announce_writes(sys.modules[name])
        try:
            yield
        finally:
            runpy._run_code = original  # type: ignore[attr-defined]
            self._watch_imports(False)
        if (
            self.fix and self._script
        ):  # multiprocessing keeps a copy of its globals, which functions do not see
            sys.modules["__main__"] = sys.modules["__mp_main__"] = self._script
        if self._script:
            namespaces.note_live_main(vars(self._script))

    def _run(self, execute: Callable[[], object], names: dict, retry: Callable[[], bool] = bool) -> None:
        if self.fix and not self._handlers:
            from spawnsafe.state.importing.handlers import Handlers

            self._handlers = Handlers(self._top_level)
        is_parents = partial(self._has_parent_imported, names.get("__name__", "__main__"))
        with nullcontext() if self._depth else self._around_outermost():
            self._depth += 1
            try:
                self._top_level.run(execute, names, retry, is_parents)
            finally:
                self._depth -= 1

    def _has_parent_imported(self, module: object) -> bool:
        from spawnsafe.state.table import Table

        tables = map(Table, self.snapshots)
        return module in MAIN_NAMES or any(each.refresh() and module in each.modules for each in tables)

    def _around_outermost(self) -> ExitStack:
        around = ExitStack()
        if self.replaces_fork:
            around.enter_context(kept_from_import(repair=self.fix))
            around.callback(self._top_level.warn_of_extras)
        if self.replaces_fork and self.fix:
            from spawnsafe.state.importing import streams

            around.enter_context(streams.without_output(self._top_level.caller))
            around.enter_context(nullcontext() if self.inheritances else streams.without_input())
        if self.fix:
            around.enter_context(self._handlers.noting())
        return around

    def _watch_imports(self, is_needed: bool) -> None:
        if is_needed and self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            atexit.register(self._watch_imports, False)  # see `system.weakly`
        elif not is_needed and self in sys.meta_path:
            sys.meta_path.remove(self)

    def inherit(self, *, inherit: bool, by_name: bool) -> None:
        """Called once the script is imported; in explain mode, once the payload is loaded too."""
        from spawnsafe.state.inheritance import Inheritance

        nearer: set[str] = set()
        for file in self.snapshots:
            each = Inheritance(file, set(nearer), fix=self.fix, inherit=inherit, by_name=by_name)
            nearer.update(each.table.modules)
            self.inheritances.append(each)
        self._update()
        events: dict[str, Any] = {"pickle.find_class": self._on_name, "function.__new__": self._on_code}
        audit.listen({**events, tokens.FOUND: self._on_code})

    def receive_payload(self, process: object, plain: Collection[int]) -> None:
        with self._owning_up():
            for number, each in enumerate(self.inheritances):
                each.receive_payload(process, self.arrived.pop(number, {}), plain)

    def _update(self, finished: str = "") -> None:
        with self._owning_up():
            for each in self.inheritances:
                each.update(finished)
        if self._handlers and (nearest := self.inheritances[0]).inherit:
            self._handlers.act_as_forked(nearest.has_changed_for, with_fork_hooks=not nearest.by_name)
        self._watch_imports(any(each.awaits_imports for each in self.inheritances))
        expected, self._expected = self._expected, []
        for name in expected:
            self._seen.discard(name)
            self._on_name(*name)

    def _on_name(self, module: str, name: str) -> None:
        if (module, name) in self._seen:
            return
        self._seen.add((module, name))
        if module not in sys.modules:
            self._expected += [(module, name)] * any(
                module in each.table.modules for each in self.inheritances
            )
            return
        with self._owning_up():
            for each in self.inheritances:
                each.meet_name(module, name)

    def _on_code(self, code: object) -> None:
        with self._owning_up():
            for each in self.inheritances:
                each.meet(code)

    @contextmanager
    def _owning_up(self) -> Iterator[None]:
        """A fault of ours is named as that. It stops only fix mode, as explain mode has changed nothing."""
        try:
            yield
        except Warning:  # which the program has made an error
            raise
        except Exception as fault:
            import traceback

            from spawnsafe.report.errors import TransferError
            from spawnsafe.report.internal import report_internal_error

            files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(fault.__traceback__))
            if not isinstance(fault, TransferError) and not any(map(is_users_file, files)):
                report_internal_error(fault)
            if self.fix:
                raise

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if target is not None:
            return None  # a reload, which a forked worker would run too
        if name in WRITERS:
            return find_with(self, name, path, self._exec_writer)
        if self.inheritances:
            if not any(name in each.table.modules and each.is_awaited(name) for each in self.inheritances):
                return None
        elif not self.fix or name.partition(".")[0] in _NOT_THE_PROGRAMS:
            return None
        return find_with(self, name, path, self._exec_module, self._is_programs) or self._from_table(name)

    def _from_table(self, name: str) -> Any:
        """For a module that the parent has loaded from a place where the worker would not find it."""
        if self.fix and any(each.has_loaded_by_path(name) for each in self.inheritances):
            return ModuleSpec(name, SimpleNamespace(create_module=lambda _: None, exec_module=self._fill))  # type: ignore[arg-type]
        return None

    def _fill(self, module: ModuleType) -> None:
        namespaces.mark_stand_in(module, None)
        self._update(module.__name__)

    def _exec_writer(self, module: ModuleType, execute: Callable[[], None]) -> None:
        execute()
        announce_writes(module)

    def _is_programs(self, spec: Any) -> bool:
        from spawnsafe.program.modules import is_program_file

        return bool(self.inheritances) or is_program_file(spec.name, spec.origin or "")

    def _exec_module(self, module: Any, execute: Callable[[], None]) -> None:
        name = module.__name__
        if sys.modules.get(name) is not module:
            execute()
        elif any(name in each.table.libraries for each in self.inheritances):
            execute()
            if not self._depth:
                self._update(name)
        elif self._depth or not self.inheritances:
            self._run(execute, vars(module))
        else:
            self.inheritances[0].import_what_imports_need()
            run: Any = partial(self._run, execute, vars(module)) if self.fix else lambda retry: execute()
            self.inheritances[0].while_importing(run)
            self._update(name)


_current: Imports | None = None


def of_this_process() -> Imports:
    global _current
    if _current is None or _current.fix != settings.fix:
        _current = Imports(fix=settings.fix)
    return _current


def note_arrived(objects: list[dict[int, object]]) -> None:
    of_this_process().arrived.update(enumerate(objects))


def unmerged() -> list[Inheritance]:
    """What this worker's own workers need too, for the modules that it has not imported."""
    inheritances = _current.inheritances if _current and _current.fix and settings.fix else []
    return [each for each in inheritances if each.awaits_imports]
