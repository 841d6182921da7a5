"""Finds the handler with which a program expects a message to fail.

A message that cannot be pickled fails under fork too, so such a handler is part of how the program works.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from spawnsafe.program.ownership import class_name, is_standard_file, is_users_file, mro
from spawnsafe.program.places import Place
from spawnsafe.program.syntax import encloses, identifiers, tree_of, walk_scope
from spawnsafe.system.packages import COPY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spawnsafe.send.roots import Site

_PICKLES_OWN = frozenset({"PicklingError", "PickleError"})
_CATCH_ALLS = frozenset({"Exception", "BaseException"})
_DEFERRED = frozenset({"submit", "apply_async", "map_async", "starmap_async", "imap", "imap_unordered"})
_WAITS = frozenset({"get", "result", "next"})


def handler_for(error: type, site: Site) -> Place | None:
    """The line that expects this error from these lines: an `except`, a `with` such as `suppress`, or a call.

    A library must name pickle's own errors: its other handlers are about the code that it calls.
    """
    bases, is_deferred, called = set(map(class_name, mro(error))), False, ""
    for code, line, namespace in site:
        if is_standard_file(filename := code.co_filename) or namespace.get("__package__") == COPY:
            called = code.co_name
            continue
        is_deferred |= called in _DEFERRED
        if not is_users_file(filename) and _PICKLES_OWN.isdisjoint(code.co_names):
            continue
        if is_deferred and is_users_file(filename) and _takes_error_as_value(filename, line):
            return Place(filename, line)
        for statement in _statements(filename, line, is_deferred):
            for clause, named in _clauses(statement, namespace):
                caught = named & bases if is_users_file(filename) else set()
                if named & _PICKLES_OWN or caught - _CATCH_ALLS or (caught and not _gives_up(clause)):
                    return Place(filename, clause.lineno)
    return None


def _scope(filename: str, line: int) -> Iterator[ast.AST]:
    """The nodes of the function, or the top level, that the line is in."""
    tree = tree_of(filename)
    definitions = (
        node for node in ast.walk(tree) if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    )
    *_, scope = tree, *(node for node in definitions if encloses(node, line))
    return walk_scope(scope.body)


def _takes_error_as_value(filename: str, line: int) -> bool:
    """Whether the call on this line has an `error_callback`, or its function later calls `.exception()`."""
    for call in (node for node in _scope(filename, line) if isinstance(node, ast.Call)):
        if encloses(call, line) and any(each.arg == "error_callback" for each in call.keywords):
            return True
        if call.lineno >= line and getattr(call.func, "attr", "") == "exception" and not call.args:
            return True
    return False


def _statements(filename: str, line: int, is_deferred: bool) -> Iterator[ast.Try | ast.With]:
    """Those around the line and, if its failure comes with a result, those further on that wait for one."""
    for node in _scope(filename, line):
        if isinstance(node, (ast.Try, ast.With)):
            waits = (
                is_deferred and node.lineno > line and any(identifiers(each) & _WAITS for each in node.body)
            )
            if waits or any(encloses(each, line) for each in node.body):
                yield node


def _clauses(
    statement: ast.Try | ast.With, namespace: dict
) -> list[tuple[ast.With | ast.ExceptHandler, set[str]]]:
    """Each with the names of what it catches."""
    if isinstance(statement, ast.With):
        return [(statement, _named(item.context_expr, namespace)) for item in statement.items]
    return [
        (each, _named(each.type, namespace) if each.type else set(_CATCH_ALLS)) for each in statement.handlers
    ]


def _named(expression: ast.expr, namespace: dict) -> set[str]:
    """The names in it, and those of the classes that they stand for, as a global may hold a tuple of them."""
    names = identifiers(expression)
    values = [namespace.get(name) for name in names]
    values += [each for value in values if type(value) is tuple for each in value]
    return names | {class_name(each) for each in values if issubclass(type(each), type)}  # type: ignore[arg-type]


def _gives_up(clause: ast.With | ast.ExceptHandler) -> bool:
    """Whether it ends by raising or exiting, so that the program does not go on without the message."""
    if isinstance(clause, ast.With):
        return False
    last = clause.body[-1]
    return isinstance(last, ast.Raise) or not identifiers(last).isdisjoint({"exit", "_exit"})
