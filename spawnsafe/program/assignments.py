"""Guesses which line gave a global its value, for a warning to show."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from string import punctuation
from typing import Any

from spawnsafe.program import reimport
from spawnsafe.program.actions import MUTATORS
from spawnsafe.program.places import Place
from spawnsafe.program.syntax import FUNCTIONS, bound_names, walk_scope

_VERBS = ("add_", "config", "fit", "load", "merge", "read", "register", "set")
_MOST_FILES = 8
_TO_SPACES = bytes.maketrans(marks := punctuation.replace("_", "").encode(), b" " * len(marks))
ANY_CALL = ("*",)  # for `calls`: also each statement that is a call, for all that it is given


def _names(node: ast.AST) -> list[str]:
    """Those in `a.b["c"]`, in order."""
    if isinstance(node, ast.Attribute):
        return [*_names(node.value), node.attr]
    if isinstance(node, ast.Subscript):
        return [*_names(node.value), str(getattr(node.slice, "value", ""))]
    return [node.id] if isinstance(node, ast.Name) else []


def _written(node: ast.AST, variables: set[str] | None, calls: tuple[str, ...]) -> list[str]:
    """The path that this node writes to. Of plain names only `variables` count, or with None all."""
    if calls == ANY_CALL:
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            return [name for each in (call.func, *call.args) for name in _names(each)]
        calls = ()
    if isinstance(node, ast.Call):
        *owner, method = _names(node.func) or [""]
        if method in calls if calls else method in MUTATORS or method.startswith(_VERBS):
            return owner
        if not calls and method in ("setattr", "object", "patch"):
            words = (each.value for each in node.args[:2] if isinstance(each, ast.Constant))
            return [word for each in words if isinstance(each, str) for word in each.split(".")]
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        return [] if calls else _names(node)
    return [name for name in bound_names(node) if variables is None or name in variables]


def _scopes(filename: str) -> Iterator[tuple[int, bool, set[str] | None, list]]:
    """Its first line, whether only the parent may run it, the variables that it can rebind, and its nodes."""
    top = reimport.top_level(filename)
    called_on_import = {name for n in top.imported if isinstance(n, ast.Call) for name in _names(n.func)}
    yield 0, True, None, list(walk_scope(top.guarded))
    yield 0, False, None, top.imported
    for node in ast.walk(top.tree):
        if isinstance(node, ast.ClassDef):
            yield 0, False, None, list(walk_scope(node.body))
        elif isinstance(node, FUNCTIONS[:2]) and node.name != "__init__":
            first = min(each.lineno for each in [node, *node.decorator_list])
            body = list(walk_scope(node.body))
            shared = {n for each in body if isinstance(each, (ast.Global, ast.Nonlocal)) for n in each.names}
            yield first, node.name not in called_on_import, shared, body


@lru_cache(maxsize=256)
def _writes_in(filename: str, calls: tuple[str, ...]) -> list[tuple[int, bool, list[str], Any]]:
    """Each write: its function's first line, whether it may come after the import, its path and its node."""
    return [
        (first, is_later, written, node)
        for first, is_later, variables, nodes in _scopes(filename)
        for node in nodes
        if (written := [name for name in _written(node, variables, calls) if name])
    ]


@lru_cache(maxsize=1 << 12)
def _words_in(filename: str) -> set[bytes]:
    return set("".join(linecache.getlines(filename)).encode().translate(_TO_SPACES).split())


def _worth_parsing(files: list[str], names: list[str]) -> list[str]:
    """The few that have the most of these names, in their order."""
    words = [name.encode(errors="replace") for name in names]
    counts = {each: count for each in files if (count := len(_words_in(each).intersection(words)))}
    best = {*files[:2], *sorted(counts, key=lambda each: -counts[each])[:_MOST_FILES]}
    return [each for each in counts if each in best]


def likeliest(
    path: list[str], files: list[str], workers: set[tuple[str, int]], calls: tuple[str, ...] = ()
) -> tuple[bool, Place | None]:
    """Whether there is a write after the import, and the line that fits the path best.

    The first file is that of the definition. With `calls`, only those methods and rebinding count.
    """
    best: tuple = (False, 0, None)
    for filename in _worth_parsing(files, path):
        for first, is_later, written, node in _writes_in(filename, calls):
            if (filename, first) in workers or (not is_later and (calls or filename != files[0])):
                continue
            fit = len(set(written) & set(path))
            is_on_path = written[-1] in path or path[0] in written[:-1] or path[-1] in written
            is_foreign = (
                len(written) == 1 and filename != files[0] and not isinstance(node, (ast.Call, ast.Expr))
            )
            if is_on_path and not is_foreign and (is_later, fit) > best[:2]:
                best = is_later, fit, Place(filename, node.lineno)
    return best[0], best[2]


def first_use(names: list[str], files: list[str], *, stores_only: bool) -> Place | None:
    """The first line outside the import that uses one of these names; with `stores_only`, that writes it."""
    for filename in _worth_parsing(files, names):
        for node in (node for _, is_later, _, nodes in _scopes(filename) if is_later for node in nodes):
            used = _written(node, set(), ()) if stores_only else _names(node)
            if used and used[-1] in names:
                return Place(filename, node.lineno)
    return None
