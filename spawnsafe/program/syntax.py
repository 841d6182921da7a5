"""Parsed source files."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def parse(source: str) -> ast.Module:
    """Parses for a line number or a hint, so source that cannot be parsed counts as empty.

    Unknown escapes are doubled first, or the parser would warn of them again. `catch_warnings` is not
    safe in the feeder threads that come here.
    """
    import re

    try:
        return ast.parse(
            re.sub(r"""\\([\n\\'"abfnrtv0-7xNuU])?""", lambda m: m[0] * (1 if m[1] else 2), source)
        )
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


@lru_cache(maxsize=1024)
def tree_of(filename: str) -> ast.Module:
    import linecache  # which also holds a notebook's cells

    return parse("".join(linecache.getlines(filename)))


def statements_from(module: CodeType, names: dict, line: int) -> list[tuple[CodeType, int, list]]:
    """Each top-level statement that ends on this line or later: its code, line and literal arguments."""
    import __future__

    import linecache

    filename, flags = module.co_filename, module.co_flags & __future__.annotations.compiler_flag
    return [
        (
            compile(ast.Module([node], []), filename, "exec", flags, dont_inherit=True),
            node.lineno,
            _literals(node),
        )
        for node in ast.parse("".join(linecache.getlines(filename, names))).body
        if (node.end_lineno or 0) >= line
    ]


def _literals(statement: ast.stmt) -> list:
    """The literal arguments of a statement's calls. An `if` has none, as it may be the main guard."""
    calls = (
        []
        if isinstance(statement, ast.If)
        else [n for n in walk_scope([statement]) if isinstance(n, ast.Call)]
    )
    return [each.value for call in calls for each in call.args if isinstance(each, ast.Constant)]


def walk_scope(nodes: list) -> Iterator[ast.AST]:
    """Every node that runs in this scope, so not the insides of functions, classes and comprehensions."""
    pending = nodes[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            pending += reversed(list(ast.iter_child_nodes(node)))


def bound_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return [node.id]
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return [node.name]
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    return []


def identifiers(node: ast.AST) -> set[str]:
    """The names and attribute names in a piece of code."""
    found = {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)}
    return found - {""}


def encloses(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= (getattr(node, "end_lineno", None) or 0)
