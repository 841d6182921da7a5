"""Chooses what a template imports: the installed packages that a spawned worker would import first.

A template imports them before any of the program runs. So the program's top level is followed, into its own
modules too, only as far as the first statement that could have an effect on a later import.
"""

from __future__ import annotations

import ast
import os
import sys
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name

from spawnsafe.fast.preload.harmless import Scope, dotted
from spawnsafe.program import reimport
from spawnsafe.program.modules import is_program_module
from spawnsafe.program.ownership import (
    MAIN_NAMES,
    class_attribute,
    is_installed_module,
    is_users_module,
    module_of,
    module_vars,
)
from spawnsafe.program.reach import Reach, code_in
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from spawnsafe.fast.payload.bulk import Bulk

_HEAVY = 100  # modules in a package whose import is worth a word to the user, or a spare worker


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _is_standard(module: str) -> bool:
    package = _package_of(module)
    return package == "spawnsafe" or (package in sys.stdlib_module_names and not is_users_module(package))


def _is_own(module: str) -> bool:
    """Whether each worker has to run this module for itself. Fix mode watches it do so."""
    return is_users_module(module) or (settings.fix and is_program_module(module))


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: length + 1]) for length in range(len(parts))]


def _imported_by(node: ast.Import | ast.ImportFrom, importer: str) -> tuple[list[str], dict[str, str]]:
    """The modules that the statement may import, in order, and the dotted name behind each name it binds."""
    if isinstance(node, ast.Import):
        modules = [each for alias in node.names for each in _with_parents(alias.name)]
        bound = {
            a.asname or _package_of(a.name): a.name if a.asname else _package_of(a.name) for a in node.names
        }
        return modules, bound
    module = "." * node.level + (node.module or "")
    with suppress(ImportError):
        module = resolve_name(module, module_vars(sys.modules.get(importer)).get("__package__"))
    bound = {alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names}
    return [*_with_parents(module), *bound.values()], bound


def _is_lazy_attribute(name: str) -> bool:
    """Whether an installed package imports this only when asked for it, as transformers does."""
    module = name.rpartition(".")[0]
    is_lazy = class_attribute(type(sys.modules.get(module)), "__getattr__") is not None
    return is_lazy and name not in sys.modules and is_installed_module(module) and not _is_own(module)


def _fails(node: ast.stmt, importer: str, importing: str | None) -> bool:
    """Whether this is an import that has failed in the parent."""
    if not isinstance(node, (ast.Import, ast.ImportFrom)):
        return False
    modules, bound = _imported_by(node, importer)
    needed = modules if isinstance(node, ast.Import) else modules[: -len(bound)]
    return any(sys.modules.get(name) is None and _package_of(name) != importing for name in needed)


@lru_cache(maxsize=1024)
def _only_in_parent(path: str) -> frozenset[ast.stmt]:
    return frozenset(reimport.top_level(path).guarded)


def heaviest(modules: list[str], loaded: set[str]) -> str | None:
    """The largest of these modules' packages, unless it is `loaded` anyway or small."""
    if not (missed := [name for name in map(_package_of, modules) if name not in loaded]):
        return None
    sizes = Counter(map(_package_of, list(sys.modules)))
    return name if sizes[name := max(missed, key=sizes.__getitem__)] >= _HEAVY else None


class Preload:
    """What a template may import for one worker. The parent is just about to import `importing`."""

    def __init__(
        self, process: object = None, bulks: Iterable[Bulk] = (), importing: str | None = None
    ) -> None:
        self._importing = importing
        self.modules: list[str] = []  # and the lazy attributes of modules
        self.stopped_at: str | None = None  # the first statement that might have an effect
        self.too_late: list[str] = []  # installed packages that are imported after it
        self._seen: set[str] = set()
        self._follow("__main__")
        if settings.worker_calls:  # they are made before the Process is loaded
            self.stopped_at = self.stopped_at or "a call of in_every_worker"
        if process is not None:
            self._add_payloads(process, list(bulks))

    def _add_payloads(self, process: object, bulks: list[Bulk]) -> None:
        code = [vars(process).get("_target"), *code_in(process, {key for b in bulks for key in b.roots})]
        code += [cls for bulk in bulks for cls in bulk.survey.classes]
        if reimport.script_path() is None:  # its functions go by value, with the modules that they use
            code += Reach(every_method=True).add(code).globals.values()
        names = [name for name in dict.fromkeys(map(module_of, code)) if type(name) is str]
        # The order of a pickle's imports is not known, so the program's own count as first.
        for name in sorted(names, key=lambda name: not _is_own(name)):
            # Only the top of a package, so that workers with much the same payload share a template.
            for each in _with_parents(name) if _is_own(name) else [_package_of(name)]:
                self._import(each)

    def _is_new(self, name: str) -> bool:
        """What the parent has not imported, a worker will not: it is missing, or not a module."""
        is_known = name in self._seen or name in MAIN_NAMES or _is_standard(name)
        return not is_known and (sys.modules.get(name) is not None or name == self._importing)

    def _import(self, name: str) -> None:
        if not self._is_new(name):
            return
        self._seen.add(name)
        if _is_own(name) and name != self._importing:
            self._follow(name)
        elif is_installed_module(name) or name == self._importing:
            (self.too_late if self.stopped_at else self.modules).append(name)
        elif module_vars(sys.modules[name]).get("__file__"):  # the program's own, and compiled
            self.stopped_at = self.stopped_at or f"the import of {name}"

    def _follow(self, module: str) -> None:
        if (path := reimport.source_of(module)) is None:
            return
        if not (body := reimport.top_level(path).tree.body) and not _is_blank(path):
            self.stopped_at = self.stopped_at or f"the import of {module}"
        self._run(body, module, path, Scope(module), is_certain=True)

    def _run(self, body: list[ast.stmt], module: str, path: str, scope: Scope, *, is_certain: bool) -> None:
        """Follows statements. Without `is_certain`, a worker may or may not run them."""
        for node in body:
            if node in _only_in_parent(path):
                continue
            blocks: list[tuple[list[ast.stmt], bool]] = []
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                modules, bound = _imported_by(node, module)
                scope.names.update(bound)
                is_harmless = is_certain or not any(map(self._is_new, modules))
                for name in modules if is_certain else ():
                    self._import(name)
                if is_certain and not self.stopped_at and isinstance(node, ast.ImportFrom):
                    self.modules += filter(_is_lazy_attribute, bound.values())
            elif isinstance(node, ast.If):
                is_harmless = scope.is_pure(node.test)
                is_never = dotted(node.test, scope.names) == "typing.TYPE_CHECKING"
                is_never |= any(each in _only_in_parent(path) for each in node.body)
                if (holds := False if is_never else scope.outcome(node.test)) is None:
                    blocks = [(node.body + node.orelse, False)]
                else:
                    blocks = [(node.body if holds else node.orelse, is_certain)]
            elif isinstance(node, ast.Try):
                is_harmless = True
                handlers = [each for handler in node.handlers for each in handler.body]
                is_whole = is_certain and not any(_fails(each, module, self._importing) for each in node.body)
                blocks = [(node.body, is_whole), (handlers + node.orelse + node.finalbody, False)]
            else:
                is_harmless = bool(self.stopped_at) or scope.is_harmless(node)
            if not is_harmless:
                self.stopped_at = self.stopped_at or f"{os.path.basename(path)}:{node.lineno}"
            for block, is_run in blocks:
                self._run(block, module, path, scope, is_certain=is_run)


def _is_blank(path: str) -> bool:
    """Whether a file holds only comments. One that cannot be read or parsed has an empty tree too."""
    try:
        with open(path, "rb") as file:
            return not any(line.partition(b"#")[0].strip() for line in file)
    except OSError:
        return False
