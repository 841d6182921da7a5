"""Finds the line on which something is defined or assigned."""

from __future__ import annotations

import ast
import linecache
import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from spawnsafe.program.namespaces import functions_behind
from spawnsafe.program.ownership import class_module, class_name, module_vars
from spawnsafe.program.syntax import FUNCTIONS, encloses, tree_of
from spawnsafe.report.literals import mask


class Place(NamedTuple):
    filename: str
    line: int
    value: ast.expr | None = None  # what is assigned there
    keyword: str | None = None  # set when it is one argument among others that are not the culprit

    @property
    def location(self) -> str:
        path = os.path.abspath(self.filename)
        for folder in sorted(map(os.path.abspath, filter(None, map(str, sys.path))), key=len, reverse=True):
            if path.startswith(folder + os.sep):
                return f"{path[len(folder) + 1 :]}:{self.line}"
        return f"{os.path.basename(path)}:{self.line}"

    @property
    def source(self) -> str:
        if self.keyword and self.value:
            return mask(f"{self.keyword}={ast.unparse(self.value)}")
        return mask(linecache.getline(self.filename, self.line).strip())

    def function(self) -> ast.AST | None:
        around = [
            n for n in ast.walk(tree_of(self.filename)) if isinstance(n, FUNCTIONS) and encloses(n, self.line)
        ]
        return around[-1] if around else None


def fields(place: Place | None) -> dict:
    """What a finding says of its place."""
    return {"location": place.location, "source": place.source} if place else {}


class _Index:
    """The classes of one file, and its assignments by name: `.x` for an attribute, `x` for the rest."""

    def __init__(self, filename: str) -> None:
        self.classes: dict[str, list[ast.ClassDef]] = {}
        self.assignments: dict[str, list[Place]] = {}
        self.filename = filename
        for node in ast.walk(tree_of(filename)):
            if isinstance(node, ast.ClassDef):
                self.classes.setdefault(node.name, []).append(node)
            if isinstance(node, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
                self._note(node.name, node, None)
            elif isinstance(node, ast.Assign):
                for target in node.targets:
                    self._assign(target, node.value)
            elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value:
                self._assign(node.target, node.value)
            elif isinstance(node, ast.withitem) and node.optional_vars:
                self._assign(node.optional_vars, node.context_expr)
            elif isinstance(node, ast.keyword) and node.arg:
                self._note(f"={node.arg}", node, node.value, node.arg)
            elif isinstance(node, ast.Dict):
                for key, value in zip(node.keys, node.values, strict=True):
                    if isinstance(key, ast.Constant) and isinstance(key.value, str):
                        self._note(f"[{key.value}", key, value, key.value)

    def _assign(self, target: ast.expr, value: ast.expr | None) -> None:
        if isinstance(target, (ast.Tuple, ast.List)):
            values: list = value.elts if isinstance(value, ast.Tuple) else []
            for position, part in enumerate(target.elts):
                self._assign(part, values[position] if len(values) == len(target.elts) else None)
        elif isinstance(target, ast.Attribute):
            self._note(f".{target.attr}", target, value)
        elif isinstance(target, ast.Name):
            self._note(target.id, target, value)
        elif isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Constant):
            self._note(f"[{target.slice.value!s}", target, value)

    def _note(self, key: str, node: ast.AST, value: ast.expr | None, keyword: str | None = None) -> None:
        if not isinstance(value, ast.Constant):  # `self.file = None` is not where the file came from
            self.assignments.setdefault(key, []).append(Place(self.filename, node.lineno, value, keyword))  # type: ignore[attr-defined]


_index = lru_cache(maxsize=256)(_Index)


def of_code(code: CodeType) -> Place:
    """The `def` line, which is below the decorators."""
    below = _index(code.co_filename).assignments.get(code.co_name, [])
    lines = [
        place.line for place in below if place.value is None and 0 <= place.line - code.co_firstlineno < 20
    ]
    return Place(code.co_filename, min(lines, default=code.co_firstlineno))


def _class_node(cls: type) -> tuple[str, ast.ClassDef] | None:
    name = class_name(cls)
    methods = [each.__code__ for value in cls.__dict__.values() for each in functions_behind(value)]
    files = [
        module_vars(sys.modules.get(class_module(cls))).get("__file__"),
        *(c.co_filename for c in methods),
    ]
    for filename in filter(None, dict.fromkeys(files)):
        if nodes := _index(filename).classes.get(name.rpartition(".")[2]):
            holding = (node for node in nodes if any(encloses(node, code.co_firstlineno) for code in methods))
            return filename, next(holding, nodes[0])
    return None


def of_class(cls: type) -> Place | None:
    found = _class_node(cls)
    return Place(found[0], found[1].lineno) if found else None


def file_of_class(cls: type) -> str | None:
    found = _class_node(cls)
    return found[0] if found else None


def in_class(cls: type, attribute: str) -> Place | None:
    """Where a class assigns this attribute."""
    if (found := _class_node(cls)) is None:
        return None
    filename, node = found
    private = attribute.removeprefix(f"_{node.name.lstrip('_')}")
    assignments = _index(filename).assignments
    places = [*assignments.get(f".{attribute}", ()), *assignments.get(f".{private}", ())]
    fields = {statement.lineno for statement in node.body}
    places += [place for place in assignments.get(attribute, ()) if place.line in fields and place.value]
    return next((place for place in places if encloses(node, place.line)), None)


def in_files(filenames: Iterable[str], *keys: str) -> Place | None:
    """The one assignment under any of these keys. Of several, none is chosen: a guess would mislead."""
    for filename in filenames:
        for key in keys:
            if places := _index(filename).assignments.get(key):
                return places[0] if len(places) == 1 else None
    return None


def before(filename: str, name: str, line: int) -> Place | None:
    """The last assignment to a variable at or above a line."""
    above = [place for place in _index(filename).assignments.get(name, ()) if place.line <= line]
    return max(above, key=lambda place: place.line, default=None)
