"""A script that starts workers from its top level, which each worker would run again."""

from __future__ import annotations

import ast
import builtins
import sys

from spawnsafe.program import reimport
from spawnsafe.program.ownership import is_users_file, main_stack
from spawnsafe.program.syntax import bound_names, encloses, identifiers, tree_of, walk_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from spawnsafe.report.model import Report

TELLING = {
    "__name__",
    "current_process",
    "parent_process",
    "environ",
    "getenv",
    "getpid",
    "getppid",
    "modules",
    "orig_argv",
}
_LEAVING = {"exit", "_exit", "quit"}


def _telling_names(tree: ast.Module) -> set[str]:
    """Names whose value could tell a worker from its parent."""
    names = set(TELLING)
    for _ in range(2):
        for node in ast.walk(tree):
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and identifiers(node) & names:
                names.update(name for part in ast.walk(node) for name in bound_names(part))
    return names


def _could_be_guard(test: ast.expr, telling: set[str]) -> bool:
    calls = (node.func for node in ast.walk(test) if isinstance(node, ast.Call))
    return bool(identifiers(test) & telling) or any(
        not hasattr(builtins, getattr(call, "id", "?")) for call in calls
    )


def _is_conditional(frame: FrameType) -> bool:
    """Whether a worker that runs the same code might stop short of this line."""
    tree, line, first = tree_of(frame.f_code.co_filename), frame.f_lineno, frame.f_code.co_firstlineno
    telling = _telling_names(tree)
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Try)
            and encloses(node, line)
            and any("RuntimeError" in identifiers(each) for each in node.handlers)
        ):
            return True
        if (
            isinstance(node, (ast.If, ast.While))
            and first <= node.lineno <= line
            and _could_be_guard(node.test, telling)
        ):
            body = list(walk_scope([*node.body, *node.orelse]))
            leaves = any(
                isinstance(each, (ast.Return, ast.Raise))
                or getattr(each, "attr", getattr(each, "id", 0)) in _LEAVING
                for each in body
            )
            if encloses(node, line) or (
                leaves and (frame.f_code.co_name != "<module>" or node in walk_scope(tree.body))
            ):
                return True
    return False


def unguarded_line() -> tuple[str, int] | None:
    """Where the main thread has come here from the script's top level, past nothing that could be a guard."""
    if (path := reimport.script_path()) is None:
        return None
    stack = main_stack()
    main = vars(sys.modules["__main__"])
    top = next(
        (
            frame
            for frame in reversed(stack)
            if frame.f_globals is main and frame.f_code.co_name == "<module>"
        ),
        None,
    )
    if top is None or any(
        encloses(statement, top.f_lineno) for statement in reimport.top_level(path).guarded
    ):
        return None
    users = [frame for frame in stack[: stack.index(top) + 1] if is_users_file(frame.f_code.co_filename)]
    return None if any(map(_is_conditional, users)) else (path, top.f_lineno)


def announce(place: tuple[str, int]) -> None:
    from spawnsafe.report import publish

    publish.warn(
        _report("workers get the script's code and globals by value", place, fixable=True, repaired=True)
    )


def explain(error: BaseException) -> Report | None:
    """In a worker whose import of the script has failed: the report, if a missing guard is why."""
    import traceback

    if type(error) is not RuntimeError or not any(
        clue in str(error) for clue in ("bootstrapping phase", "context has already been set")
    ):
        return None
    levels = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename != "<string>"
    ]
    if not levels:
        return None
    frame, line = levels[-1]
    return _report(
        "a worker cannot import the script",
        (frame.f_code.co_filename, line),
        fixable=len(levels) == 1,
        repaired=False,
    )


def _report(title: str, place: tuple[str, int], *, fixable: bool, repaired: bool) -> Report:
    from spawnsafe.program.places import Place, fields
    from spawnsafe.report.model import Finding, Report
    from spawnsafe.report.outcomes import CARRIED, REFUSED

    finding = Finding(
        path="<top level>",
        kind="no main guard",
        type_name="statement",
        reason="each worker imports the script afresh, and would start workers of its own from this line",
        advice='if __name__ == "__main__":\n    # this line, and those that depend on it',
        outcome=CARRIED if fixable else REFUSED,
        **fields(Place(*place)),
    )
    return Report(title, [finding], repaired)
