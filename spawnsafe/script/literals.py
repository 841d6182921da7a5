"""Tells a global that the parent has changed from one that merely differs at each import."""

from __future__ import annotations

import ast
from enum import Enum
from typing import TYPE_CHECKING, Any

from spawnsafe.kinds.by_value import is_code
from spawnsafe.program.bytecode import usage_of
from spawnsafe.program.namespaces import functions_behind, globals_of
from spawnsafe.program.ownership import ATOMS, class_attribute, class_module, is_users_class
from spawnsafe.program.reimport import source_of, top_level
from spawnsafe.program.syntax import bound_names, tree_of, walk_scope, words
from spawnsafe.script.bequest import take
from spawnsafe.script.catch_up import MISSING, parts_of
from spawnsafe.script.changes import find_changes
from spawnsafe.script.guard import TELLING

if TYPE_CHECKING:
    from spawnsafe.script.reach import Key

_VARYING = TELLING | {"random", "choice", "randint", "randrange", "sample", "shuffle", "secrets"}


def _definition(filename: str, key: Key) -> ast.expr | None:
    """The value in the one statement that binds the name on import, if that statement always runs."""
    owner, name = key
    top = top_level(filename)
    body, nodes = top.tree.body, top.imported
    if type(owner) is not str:
        classes = (node for node in body if isinstance(node, ast.ClassDef) and node.name == owner.__name__)
        body = next((node.body for node in classes), [])
        nodes = list(walk_scope(body))
    bindings = [node for node in nodes if name in bound_names(node)]
    for node in body:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and len(bindings) == 1:
            if bindings[0] in ast.walk(node):
                return node.value
    return None


def _words_behind(definition: ast.expr, module: str) -> set[str]:
    """Its own, and those of the functions and constructors that it names."""
    found = words(definition)
    for value in map(globals_of(module).get, list(found)):
        called = class_attribute(value, "__init__") if isinstance(value, type) else value
        found = found.union(*(usage_of(each.__code__).names for each in functions_behind(called)))
    return found


def _is_literal(value: Any, literals: set) -> bool:
    if value is MISSING or is_code(value):
        return True
    if type(value) in ATOMS:
        negated = -value if type(value) in (int, float) else value
        return not value or not literals.isdisjoint([value, negated])
    parts = parts_of(value)
    return isinstance(value, Enum) or (
        parts is not None and all(_is_literal(each, literals) for each in parts.values())
    )


def take_if_parents_doing(module: str, key: Key, own: object, value: object, stale: list) -> bool:
    filename = source_of(module)
    definition = _definition(filename, key) if filename else None
    if definition is None or _words_behind(definition, module) & _VARYING:
        return False
    if type(own) in ATOMS and not isinstance(definition, (ast.Constant, ast.UnaryOp)):
        return False
    files = {filename, source_of(class_module(type(own))) if is_users_class(type(own)) else None}
    nodes = (node for each in filter(None, files) for node in ast.walk(tree_of(each)))
    literals = {node.value for node in nodes if isinstance(node, ast.Constant)}
    if not all(_is_literal(part, literals) for part in stale):
        return False
    changes = find_changes({key: own}).get(key, [])
    if any(change.write.on_demand for change in changes):
        return False  # each process fills it in for itself
    immutable = type(own) in ATOMS or type(own).__hash__ not in (None, object.__hash__)
    take(key, own, value, rebound=immutable or any(change.rebinds for change in changes))
    return True
