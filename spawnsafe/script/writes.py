"""Finds the statements that can change a global or a class attribute after its module was imported."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache

from spawnsafe.program.reimport import top_level
from spawnsafe.program.syntax import bound_names, walk_scope, words

ANY = "*"  # as in setattr(config, name, value)
ELEMENT = "<element>"
SETTERS = frozenset(
    "update clear __setitem__ __setattr__ set load_state_dict fill read read_dict read_file".split()
)
MUTATORS = SETTERS | frozenset(
    "append appendleft extend insert remove pop popitem add discard sort reverse setdefault"
    " difference_update intersection_update merge_from_file merge_from_list fit fit_transform partial_fit"
    " add_tokens add_special_tokens".split()
)
# The standard library's functions that change their first argument.
IN_PLACE = frozenset("next shuffle heapify heappush heappop insort insort_left insort_right".split())
OUTPUTS = ("out", "namespace")  # keyword arguments that are written to

REBINDS, MUTATES, CALLS, PASSES = "rebinds", "mutates", "calls", "passes"
Chain = tuple[str, ...]  # a global, then attributes. "<import a.b>" and "<globals>" stand for modules.


class Write:
    def __init__(
        self, chain: Chain, how: str, node: ast.AST, *, plain: bool = False, callee: tuple = ()
    ) -> None:
        self.chain, self.how, self.line = chain, how, node.lineno  # type: ignore[attr-defined]
        self.name = getattr(node, "attr", chain[-1]) if how == MUTATES else chain[-1]  # what is written
        self.source: ast.expr | None = None  # what is assigned
        self.plain = plain  # it sets a value, whatever was there before
        self.callee = callee  # for CALLS the method's name; for PASSES the function and the argument
        self.function: ast.FunctionDef | None = None  # the outermost one; None under the main guard
        self.first_lines: tuple[int, ...] = ()
        self.on_demand = False  # it fills in what it finds missing, as a cache does
        self.for_effect = False  # a call whose result is thrown away


def _chain(node: ast.AST, roots: dict[str, Chain | None]) -> tuple[Chain | None, bool]:
    """The dotted name at the start of an expression, and whether the expression is all of that name."""
    if isinstance(node, ast.Name):
        return roots.get(node.id, (node.id,)), True
    if isinstance(node, ast.Attribute):
        chain, whole = _chain(node.value, roots)
        if node.attr == "__dict__":
            return chain and (*chain, ANY), False
        return (chain and (*chain, node.attr) if whole and node.attr != "__class__" else chain), whole
    if isinstance(node, ast.Subscript):
        chain = _chain(node.value, roots)[0]
        if chain and chain[-1] == ANY and isinstance(node.slice, ast.Constant):
            return (*chain[:-1], str(node.slice.value)), True
        return chain, False
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        if node.func.id == "globals":
            return ("<globals>", ANY), False
        if (
            node.func.id in ("vars", "type")
            and len(node.args) == 1
            and (chain := _chain(node.args[0], roots)[0])
        ):
            return ((*chain, ANY), False) if node.func.id == "vars" else (chain, True)
    return None, False


def _roots(
    function: ast.FunctionDef, outer: dict[str, Chain | None], owner: str | None
) -> dict[str, Chain | None]:
    """What each local name stands for. None is a plain local."""
    nodes = list(walk_scope(function.body))
    declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    roots = dict(outer)
    roots |= {name: None for node in nodes for name in bound_names(node) if name not in declared}
    parameters = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    roots |= {name: (f"<parameter {at} {name}>",) for at, name in enumerate(parameters)}
    if owner and parameters and "staticmethod" not in map(ast.unparse, function.decorator_list):
        roots[parameters[0]] = (owner,) if parameters[0] == "cls" else (f"<self {owner}>",)
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                roots[alias.asname or module] = (f"<import {module}>",)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            roots |= {alias.asname or alias.name: (f"<import {module}>", alias.name) for alias in node.names}
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            if target.id not in declared and roots.get(target.id) is None:
                roots[target.id] = _chain(node.value, roots)[0]
    return {name: chain for name, chain in roots.items() if name not in declared}


def _loop_variables(nodes: list[ast.AST], roots: dict[str, Chain | None]) -> dict[str, Chain | None]:
    """To change a loop's variable is to change what the loop runs over."""
    found: dict[str, Chain | None] = {}
    for loop in (node for node in nodes if isinstance(node, ast.For)):
        source = loop.iter
        while isinstance(source, ast.Call):  # as in enumerate(table.values())
            source = source.args[0] if source.args else getattr(source.func, "value", source.func)
        if (chain := _chain(source, roots | found)[0]) and chain[-1] != ANY:
            names = (name for part in ast.walk(loop.target) for name in bound_names(part))
            found |= dict.fromkeys(names, (*chain, ELEMENT))
    return found


def _writes_in(statements: list, local: dict[str, Chain | None]) -> Iterator[Write]:
    nodes = list(walk_scope(statements))
    roots = local | _loop_variables(nodes, local)
    augmented = {id(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    values = {
        id(part): node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for t in node.targets
        for part in ast.walk(t)
    }
    unused = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Call):
            for write in _writes_of_call(node, roots):
                write.for_effect = id(node) in unused
                yield write
        elif isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            chain, whole = _chain(node, roots)
            if chain and chain[0].startswith("<self") and whole and isinstance(node, ast.Attribute):
                whole = not isinstance(node.value, ast.Name)  # `self.x = ...` leaves the class alone
                chain = chain if whole else chain[:1]
            if chain:
                write = Write(chain, REBINDS if whole else MUTATES, node, plain=id(node) not in augmented)
                write.source = values.get(id(node))
                yield write
        else:
            for name in bound_names(node):
                if name not in local:
                    rereads = id(node) in augmented or (
                        id(node) in values and name in words(values[id(node)])
                    )
                    yield Write((name,), REBINDS, node, plain=not rereads)


def _writes_of_call(call: ast.Call, roots: dict[str, Chain | None]) -> Iterator[Write]:
    if isinstance(call.func, ast.Name) and call.func.id == "setattr" and len(call.args) == 3:
        name = str(call.args[1].value) if isinstance(call.args[1], ast.Constant) else ANY
        if chain := _chain(call.args[0], roots)[0]:
            yield Write(
                (*chain, name), MUTATES if chain[0].startswith("<self") else REBINDS, call, plain=True
            )
    if isinstance(call.func, ast.Attribute) and (chain := _chain(call.func.value, roots)[0]):
        method = call.func.attr
        write = Write(chain, CALLS, call, plain=method in SETTERS, callee=(method,))
        write.on_demand = method == "setdefault"
        yield write
    if callee := _chain(call.func, roots)[0]:
        for which, argument in [
            *enumerate(call.args),
            *((keyword.arg, keyword.value) for keyword in call.keywords),
        ]:
            if isinstance(argument, (ast.Name, ast.Attribute)) and (chain := _chain(argument, roots)[0]):
                yield Write(chain, PASSES, call, callee=(callee, which))


def _tested_words(function: ast.FunctionDef) -> set[str]:
    """What the function checks before it acts: in an `if`, or by trying to read it."""
    tested: set[str] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.If):
            tested |= words(node.test)
        elif isinstance(node, ast.Try) and node.handlers:
            tested |= words(node.body[0])
    fetched = (
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Assign) and words(node.targets[0]) & tested
    )
    return tested.union(*(words(node.value) for node in fetched if "get" in words(node.value)))


def _definitions(statements: list, owner: str | None = None) -> Iterator[tuple[ast.FunctionDef, str | None]]:
    for node in walk_scope(statements):
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node.body, node.name)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield node, owner  # type: ignore[misc]


def _is_parameter(node: ast.expr | None, roots: dict[str, Chain | None]) -> bool:
    return isinstance(node, ast.Name) and (roots.get(node.id) or ("",))[0].startswith("<parameter")


def _writes_of_function(function: ast.FunctionDef, outer: dict, owner: str | None) -> Iterator[Write]:
    roots, tested = _roots(function, outer, owner), None
    own = list(_writes_in(function.body, roots))
    for write in own:
        if write.how != PASSES:
            tested = _tested_words(function) if tested is None else tested
            is_setter = write.chain[0].startswith("<") and _is_parameter(write.source, roots)
            write.on_demand |= not is_setter and not tested.isdisjoint([write.name, write.chain[-1]])
    nested = (_writes_of_function(inner, roots, None) for inner, _ in _definitions(function.body))
    first_line = min([function.lineno, *(node.lineno for node in function.decorator_list)])
    for write in [*own, *(write for writes in nested for write in writes)]:
        write.function, write.first_lines = function, (*write.first_lines, first_line)
        yield write


@lru_cache(maxsize=1024)
def writes_of(filename: str) -> list[Write]:
    """Those under the main guard, then those in functions."""
    top = top_level(filename)
    found = list(_writes_in(top.guarded, {}))
    for function, owner in _definitions(top.tree.body):
        found += _writes_of_function(function, {}, owner)
    return found
