"""What a function stores, changes, calls and tests, read from its bytecode.

Each action has a path: the names in its expression. `a.b["c"]` is ("a", "b", "c"), and a path that
starts at a local variable starts with "". So does one from a call: `a.f().b` is ("", "f", "b").
"""

from __future__ import annotations

import dis
from functools import lru_cache
from itertools import filterfalse
from types import CodeType
from typing import Any, NamedTuple

from spawnsafe.program.bytecode import operands

LOAD, STORE, CHANGE, CALL, TEST, RETURN, LEAVE, IMPORT = range(8)
DISCARD, ARGUMENT = 8, 9  # a call's result is not used; a parameter other than `self` is
ITEM, ALIAS = 10, 11  # an item is read; a variable is given a value
IN_PLACE = 12  # an operator such as `+=` is applied, which changes a list or an array and not a number
# The methods with which built-in containers, queues and context variables are changed.
MUTATORS = frozenset(
    "add append appendleft clear discard extend extendleft fill insert pop popitem popleft put put_nowait"
    " remove reverse set setdefault sort update".split()
)
_WRITING_CALLS = MUTATORS | {"setattr"}
_ITEM_WRITES = {dis.opmap.get(name) for name in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")}
_NO_RESULT = ("POP_", "STORE_", "DELETE_", "JUMP", "NOP", "NOT_TAKEN", "RESUME", "EXTENDED", "KW_", "TO_BOOL")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_DISPLAYS = ("BUILD_MAP", "BUILD_CONST_KEY_MAP")
# Their results are new objects.
_MAKERS = frozenset("Counter Namespace SimpleNamespace copy deepcopy defaultdict deque dict".split())
_IN_PLACE_OPERATORS = range(13, 26)  # of BINARY_OP
_SWAPS = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}  # Python 3.10


class Value(NamedTuple):
    path: tuple[str, ...] = ("",)
    constant: Any = ...  # the ellipsis, unless it is a literal
    is_result: bool = False  # of calling `path`
    parameter: str = ""  # from which a local path starts
    keyword: str = ""  # under which a call is given it


IMPORTED = "<imported>"  # starts the path of a discarded call to what the function itself imports
_NEW = "<new>"  # starts the paths from a constructor's `self`
_MADE = "<made>"  # and those from a dict or a copy that the function has made, whose parts may be shared
_NULL = Value(())  # pads the stack for a call


class Action(NamedTuple):
    offset: int
    kind: int
    path: tuple[str, ...]
    detail: Any = None  # the value stored; the arguments; where a jump leads
    is_on_first: bool = False  # it stores an attribute of the first parameter, which in a method is `self`


def _held(value: Value) -> tuple[str, ...]:
    if not value.is_result:
        return value.path
    return ("", value.path[-1]) if value.path[-1:] not in ((), ("",), (IMPORTED,)) else ("",)


def _step(value: Value, name: object) -> tuple[str, ...]:
    start = _held(value)
    return (*start, name) if type(name) is str else start


class _Reader:
    """Follows the interpreter's stack through the instructions, with paths in place of values."""

    def __init__(self, code: CodeType) -> None:
        self.actions: list[Action] = []
        self.stack: list[Value] = []
        self.variables: dict[str, Value] = {}
        self.first = Value((_NEW,)) if code.co_name in ("__init__", "__post_init__") else Value()
        self.parameters = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self", "cls"}
        self.variables.update((name, Value(parameter=name)) for name in self.parameters)
        if code.co_argcount:
            self.first = self.first._replace(parameter=code.co_varnames[0])
            self.variables[code.co_varnames[0]] = self.first
        self.changed: set[str] = set()  # the parameters whose own items it changes
        self.keywords: tuple[str, ...] = ()  # of the next call
        at_jumps: dict[int, list[Value]] = {}
        deferred, falls_through = 0, True
        for each in dis.get_instructions(code):
            self.offset = each.offset
            if not falls_through:
                self.stack = at_jumps.get(each.offset, [])
            if each.is_jump_target:
                self._forget_what_is_made()
            if each.opname == "KW_NAMES":  # Python 3.11 and 3.12
                self.keywords = code.co_consts[each.arg or 0]
            effect = deferred + dis.stack_effect(each.opcode, each.arg, jump=False)
            deferred = effect if each.opname == "PRECALL" else 0  # Python 3.11 splits a call in two
            if each.opname != "PRECALL":
                self.stack[:0] = [Value()] * (8 - min(effect, 0) - len(self.stack))
                self._run(each, effect)
            if "JUMP" in each.opname:
                at_jumps[each.argval] = list(self.stack)
            falls_through = not each.opname.startswith(("JUMP_FORWARD", "RETURN_V", "RETURN_C", "RAISE"))
            if not falls_through:
                self._note(LEAVE, (), each.argval if "JUMP" in each.opname else len(code.co_code))

    def _forget_what_is_made(self) -> None:
        """On the other way here, the same variable may hold an object that is not new."""
        self.stack = [Value() if each.path == (_MADE,) else each for each in self.stack]
        self.variables = {name: each for name, each in self.variables.items() if each.path != (_MADE,)}

    def _note(self, kind: int, path: tuple[str, ...], detail: Any = None, is_on_first: bool = False) -> None:
        if path[:1] == (_NEW,) and len(path) == 2 and kind in (STORE, CHANGE):
            return
        if path[:1] == (_MADE,) and len(path) == 2 and kind == STORE:
            return
        is_local = path[:1] in ((_NEW,), (_MADE,)) or (path[:1] == (IMPORTED,) and kind != DISCARD)
        self.actions.append(
            Action(self.offset, kind, ("", *path[1:]) if is_local else path, detail, is_on_first)
        )

    def _note_change(
        self, path: tuple[str, ...], through: Value, detail: Any = None, kind: int = CHANGE
    ) -> None:
        if path == ("",) and through.parameter:
            self.changed.add(through.parameter)
        self._note(kind, path, detail)

    def _replace(self, count: int, effect: int, value: Value) -> None:
        self.stack[len(self.stack) - count :] = [value] * (count + effect)

    def _run(self, each: dis.Instruction, effect: int) -> None:
        op, name, stack = each.opname, each.argval, self.stack
        if "_FAST" in op and op.startswith(("LOAD", "STORE")):
            steps = [word for word in op.split("_") if word in ("LOAD", "STORE")]
            for step, variable in zip(steps, name if type(name) is tuple else [name], strict=False):
                if step == "LOAD":
                    stack.append(self.variables.get(variable, Value()))
                    if variable in self.parameters:
                        self._note(ARGUMENT, ())
                else:
                    self.variables[variable] = stack.pop()._replace(constant=...)
                    self._note(ALIAS, self.variables[variable].path)
        elif op == "STORE_NAME":
            self.variables[name] = stack.pop()
        elif op == "LOAD_NAME" and self.variables.get(name, Value()).is_result:
            stack.append(self.variables[name])
        elif op in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            stack += [*[_NULL] * (effect - 1), Value((name,))]
            self._note(LOAD, (name,))
        elif op in ("IMPORT_NAME", "IMPORT_FROM"):
            self._replace(1 - effect if effect < 0 else 0, effect, Value((IMPORTED,)))
            if op == "IMPORT_NAME":
                self._note(IMPORT, (name.partition(".")[0] or ".",))
        elif op in _CONSTANTS:
            stack.append(Value(constant=name))
        elif op in ("LOAD_ATTR", "LOAD_METHOD"):
            self._note(LOAD, path := _step(owner := stack.pop(), name))
            stack += [Value(path, parameter=owner.parameter), *[_NULL] * effect]
        elif op == "BINARY_SUBSCR" or each.argrepr == "[]":
            path = _step(stack[-2], key := stack[-1].constant)
            self._replace(2, effect, Value(path, parameter=stack[-2].parameter))
            if type(key) is str:
                self._note(ITEM, path)
        elif op in _DISPLAYS:
            self._replace(1 - effect, effect, Value((_MADE,)))
        elif op in ("COPY", "DUP_TOP", "DUP_TOP_TWO"):
            stack += [stack[-name]] if op == "COPY" else stack[-effect:]
        elif op == "SWAP":
            stack[-1], stack[-name] = stack[-name], stack[-1]
        elif op in _SWAPS:
            stack.insert(1 - _SWAPS[op], stack.pop())
        elif op == "PUSH_NULL":
            stack.append(_NULL)
        elif op.startswith("CALL") and "INTRINSIC" not in op:
            values = [value for value in stack[effect - 1 :] if value.path]
            if op.endswith("_KW") and values and type(values[-1].constant) is tuple:
                self.keywords = values.pop().constant
            self._call(values, effect)
        elif op == "CONTAINS_OP":
            self._replace(2, effect, stack[-1])
        elif op in ("UNARY_NOT", "IS_OP", "COMPARE_OP", "UNPACK_SEQUENCE"):
            self._replace(2 if effect < 0 else 1, effect, stack[min(effect, 0) - 1])
        else:
            self._write_or_test(op, name)
            self._replace(max(-effect, 0) + (not op.startswith(_NO_RESULT) and effect <= 0), effect, Value())

    def _call(self, values: list[Value], effect: int) -> None:
        callee, *arguments = values or [Value()]
        for at, keyword in zip(reversed(range(len(arguments))), reversed(self.keywords), strict=False):
            arguments[at] = arguments[at]._replace(keyword=keyword)
        self.keywords = ()
        self._note(CALL, callee.path, arguments)
        ends_with_block = callee.path == ("",) and [each.constant for each in arguments[-2:]] == [None, None]
        result = Value(callee.path, is_result=not ends_with_block)
        if len(callee.path) > 1 and callee.path[-1] in MUTATORS:
            self._note_change(callee.path[:-1], callee)
        if callee.path[-1] in _MAKERS or callee.path in (("list",), ("set",)):
            result = Value((_MADE,))
        elif callee.path[-1] in ("get", "setdefault") and arguments:
            result = Value(_step(Value(callee.path[:-1] or ("",)), arguments[0].constant))
        elif callee.path in (("getattr",), ("hasattr",), ("setattr",)) and len(arguments) > 1:
            result = Value(_step(arguments[0], arguments[1].constant))
            kind = LOAD if callee.path != ("setattr",) else CHANGE if arguments[1].constant is ... else STORE
            self._note(kind, result.path, arguments[-1])
        self._replace(1 - effect, effect, result)

    def _write_or_test(self, op: str, name: Any) -> None:
        stack = self.stack
        if op in ("STORE_GLOBAL", "STORE_DEREF"):
            self._note(STORE, (name,), stack[-1])
        elif op == "STORE_ATTR":
            self._note(STORE, _step(stack[-1], name), stack[-2], stack[-1] is self.first)
        elif op in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            if type(key := stack[-1].constant) is str:
                self._note(STORE, _step(stack[-2], key), stack[-3])
            else:
                self._note_change(_held(stack[-2]), stack[-2], stack[-3])
        elif op == "STORE_SLICE":
            self._note_change(stack[-3].path, stack[-3])
        elif op.startswith("INPLACE_") or (op == "BINARY_OP" and name in _IN_PLACE_OPERATORS):
            self._note_change(_held(stack[-2]), stack[-2], kind=IN_PLACE)
        elif op == "POP_TOP" and stack[-1].is_result:
            self._note(DISCARD, stack[-1].path)
        elif op == "RETURN_VALUE":
            self._note(RETURN, stack[-1].path, stack[-1])
        elif "JUMP" in op and "_IF_" in op:
            self._note(TEST, stack[-1].path, name)


@lru_cache(maxsize=1 << 12)
def actions_of(code: CodeType) -> list[Action]:
    """In order, without what a constructor sets on its new object or a function on its own variables."""

    def is_private(action: Action) -> bool:
        is_variable = len(action.path) == 1 and action.path[0] in ("", *code.co_cellvars)
        return is_variable and action.kind in (STORE, CHANGE)

    if code.co_name == "__annotate__":  # it stores each annotated name, but in a new dict
        return []
    actions = []
    for action in filterfalse(is_private, _Reader(code).actions):
        actions.append(action)
        # What a closure's variable holds may have another name elsewhere, as in `wrapper.calls += 1`.
        if action.kind == STORE and len(action.path) == 2 and action.path[0] in code.co_freevars:
            actions.append(action._replace(path=("", action.path[1])))
    return actions


@lru_cache(maxsize=1 << 12)
def changed_parameters(code: CodeType) -> set[str]:
    """Those to whose items it adds or assigns. A change to a named part of one is among its actions."""
    return _Reader(code).changed


def may_write(code: CodeType, name: str) -> bool:
    """A quick test of whether the code's actions could store to this name, or change what it stands for."""
    if name in code.co_freevars or not _WRITING_CALLS.isdisjoint(code.co_names):
        return True
    is_stored = any(name in operands(code, each) for each in ("STORE_ATTR", "STORE_GLOBAL"))
    return is_stored or not _ITEM_WRITES.isdisjoint(code.co_code[::2])


def branches(actions: list[Action], test: Action) -> list[list[Action]]:
    """The actions that run on only one outcome of a test: those that it may jump over, and the others."""
    skipped = [each for each in actions if test.offset < each.offset < test.detail]
    end = skipped[-1].detail if skipped and skipped[-1].kind == LEAVE else 0
    return [skipped, [each for each in actions if test.detail <= each.offset < end]]


def past_main_guard(actions: list[Action]) -> list[Action]:
    """All of them, if there is no guard."""
    guard = next((each.offset for each in actions if each.kind == TEST and each.path == ("__name__",)), 0)
    return [each for each in actions if each.offset >= guard]
