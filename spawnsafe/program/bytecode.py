"""Which names a code object uses. It reads the few instructions that matter, as `dis` is slow."""

from __future__ import annotations

import sys
from functools import lru_cache
from opcode import EXTENDED_ARG, opmap
from types import CodeType

_OPTIMIZED, _RESUMABLE = 0x1, 0x2A0  # the latter: a generator or a coroutine
_FLAG_BITS = {"LOAD_GLOBAL": int(sys.version_info >= (3, 11)), "LOAD_ATTR": int(sys.version_info >= (3, 12))}
_ATTRIBUTE_LOADS = [name for name in ("LOAD_ATTR", "LOAD_METHOD") if opmap.get(name, 256) < 256]


def operands(code: CodeType, name: str) -> set[str]:
    """The names that are given to instructions of this sort."""
    instructions, names, opcode, shift = code.co_code, code.co_names, opmap[name], _FLAG_BITS.get(name, 0)
    found, opcodes = set(), instructions[::2]
    at = opcodes.find(opcode)
    while at >= 0:
        index = instructions[2 * at + 1]
        if at and opcodes[at - 1] == EXTENDED_ARG:
            index |= instructions[2 * at - 1] << 8
        found.add(names[index >> shift])
        at = opcodes.find(opcode, at + 1)
    return found


class Usage:
    """The names in a function, and in the functions and classes nested in it."""

    __slots__ = ("_code", "imports", "names", "reads", "rebinds")

    def __init__(self, code: CodeType) -> None:
        self.names = names = set(code.co_names)  # with the strings that could be given to getattr
        self.reads = operands(code, "LOAD_GLOBAL")
        if not code.co_flags & _OPTIMIZED:
            self.reads |= operands(code, "LOAD_NAME")
        opcodes = code.co_code[::2]
        self.rebinds = rebound_globals(code) if _STORE_GLOBAL in opcodes else set()
        self.imports = _IMPORT_NAME in opcodes
        self._code = code
        for constant in code.co_consts:
            if type(constant) is str:
                if len(constant) < 80:
                    names.add(constant)
            elif type(constant) is CodeType:
                inner = Usage(constant)
                names |= inner.names
                self.reads |= inner.reads
                self.rebinds |= inner.rebinds
                self.imports |= inner.imports

    def attributes(self) -> set[str]:
        """The names, less those that stand only for a global: `open()` calls no method named `open`."""
        found = self.names - self.reads
        for code in nested(self._code):
            for name in _ATTRIBUTE_LOADS:
                found |= operands(code, name)
        return found


usage_of = lru_cache(maxsize=1 << 16)(Usage)

_IMPORT_NAME, _STORE_GLOBAL = opmap["IMPORT_NAME"], opmap["STORE_GLOBAL"]
_STORE_ATTR, _STORE_SUBSCR = opmap["STORE_ATTR"], opmap["STORE_SUBSCR"]
_RETURN_VALUE = opmap["RETURN_VALUE"]
_CONSTANT_LOADS = [opmap[name] for name in ("LOAD_CONST", "LOAD_COMMON_CONSTANT") if name in opmap]
_DELETES = {opmap[name] for name in ("DELETE_NAME", "DELETE_GLOBAL", "DELETE_ATTR")}
_NAMED_LOADS = {opmap[name]: name for name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR")}


def mentions(code: CodeType, names: set[str]) -> bool:
    """Whether the code, or that inside it, has any of these for a name or a string."""
    if not names.isdisjoint(code.co_names):
        return True
    for constant in code.co_consts:
        if (
            constant in names
            if type(constant) is str
            else type(constant) is CodeType and mentions(constant, names)
        ):
            return True
    return False


def may_store(code: CodeType) -> tuple[bool, bool]:
    """Whether the code itself assigns attributes, and whether items."""
    opcodes = code.co_code[::2]
    return _STORE_ATTR in opcodes, _STORE_SUBSCR in opcodes


def returns_nothing(code: CodeType) -> bool:
    """Whether each of its returns is of a constant, which as a rule is None."""
    opcodes = code.co_code[::2]
    constants = (opcodes.count(bytes([each, _RETURN_VALUE])) for each in _CONSTANT_LOADS)
    return not code.co_flags & _RESUMABLE and opcodes.count(_RETURN_VALUE) == sum(constants)


def rebound_globals(code: CodeType) -> set[str]:
    return operands(code, "STORE_GLOBAL")


def may_delete(functions: list[CodeType]) -> set[str]:
    """The names in those that delete some global or attribute."""
    deleting = (f for f in functions if "delattr" in f.co_names or not _DELETES.isdisjoint(f.co_code[::2]))
    return {name for each in deleting for name in usage_of(each).names}


def stored_attributes(code: CodeType) -> dict[str, set[str]]:
    """For each attribute that the code assigns, the last name of each object that gets it.

    A variable counts, as "", only in code that imports, where it may be a module.
    """
    found: dict[str, set[str]] = {}
    instructions, receiver, extension = code.co_code, None, 0
    variable = "" if _IMPORT_NAME in instructions[::2] else None
    for opcode, operand in zip(instructions[::2], instructions[1::2], strict=True):
        index, extension = operand | extension, (operand | extension) << 8 if opcode == EXTENDED_ARG else 0
        if opcode == _STORE_ATTR and receiver is not None:
            found.setdefault(code.co_names[index], set()).add(receiver)
        if opcode in _NAMED_LOADS:
            receiver = code.co_names[index >> _FLAG_BITS.get(_NAMED_LOADS[opcode], 0)]
        elif opcode and opcode != EXTENDED_ARG:  # 0 is an instruction's cache
            receiver = variable
    return found


def nested(code: CodeType) -> list[CodeType]:
    """The code, and that of the functions and classes inside it."""
    found = [code]
    for each in found if CodeType in map(type, code.co_consts) else ():
        found += [constant for constant in each.co_consts if type(constant) is CodeType]
    return found
