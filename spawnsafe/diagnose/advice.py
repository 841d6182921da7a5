"""Spells out the fix in the user's own names, so that it can be pasted."""

from __future__ import annotations

import ast
import copy
import re

from spawnsafe.diagnose.locate import in_class_or_bases
from spawnsafe.diagnose.search import Path
from spawnsafe.kinds.kind import PER_PROCESS, PICKLABLE, Kind
from spawnsafe.program.ownership import class_name, is_users_class
from spawnsafe.program.places import Place
from spawnsafe.program.syntax import bound_names, walk_scope
from spawnsafe.report.literals import mask
from spawnsafe.report.outcomes import CARRIED


def advise(kind: Kind, outcome: str, path: Path, place: Place | None) -> str:
    if kind.edit == PER_PROCESS and path.parent and place and place.value:
        if _opens_for_writing(place.value):  # made anew in each process, it would be emptied by each
            return 'give each worker a file of its own, or have each open this one with mode "a"'
        name = path.step[1:]
        if place == in_class_or_bases(type(path.parent.obj), name) and (edit := _per_process(name, place)):
            return edit
    if kind.edit == PICKLABLE and outcome == CARRIED and path.parent:
        owners = (type(each.obj) for each in path.parent.upward() if is_users_class(type(each.obj)))
        if owner := next(owners, None):
            name = class_name(owner).rpartition(".")[2]
            return f"@spawnsafe.picklable  # above `class {name}`\n# or {kind.fix}"
    return kind.fix


def _opens_for_writing(expression: ast.expr) -> bool:
    constants = (node.value for node in ast.walk(expression) if isinstance(node, ast.Constant))
    return any(type(each) is str and re.fullmatch(r"[wx][bt+-]*([:|]\w*)?", each) for each in constants)


def _per_process(name: str, place: Place) -> str | None:
    """The assignment as a method. Parameters that it uses have to be read from the instance."""
    function, value = place.function(), copy.deepcopy(place.value)
    if (
        not isinstance(function, ast.FunctionDef)
        or not function.args.args
        or not isinstance(value, (ast.Call, ast.Subscript))
    ):
        return None
    this, *parameters = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    body = list(walk_scope(function.body))
    used = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
    if {node.id for node in used} & {bound for node in body for bound in bound_names(node)}:
        return None
    stored = {
        node.value.id: ast.unparse(target)
        for node in body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name) and node.lineno < place.line
        for target in node.targets
        if ast.unparse(target).startswith(f"{this}.")
    }
    unstored = dict.fromkeys(node.id for node in used if node.id in parameters and node.id not in stored)
    for node in used:
        if node.id in parameters:
            node.id = stored.get(node.id, f"{this}.{node.id}")
    expression = ast.unparse(value)
    if mask(expression) != expression:  # it has a string that must not be shown
        expression = f"...  # what line {place.line} assigns"
    lines = ["@spawnsafe.per_process", f"def {name}({this}): return {expression}"]
    if unstored:
        lines.append(
            f"# and in place of line {place.line}: "
            + "; ".join(f"{this}.{each} = {each}" for each in unstored)
        )
    return "\n".join(lines)
