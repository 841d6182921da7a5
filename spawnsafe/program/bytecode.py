"""Which names a code object uses. It reads the few instructions that matter, as `dis` is slow."""

from __future__ import annotations

from functools import lru_cache
from opcode import EXTENDED_ARG, opmap
from types import CodeType

_FLAG_BITS = {"LOAD_GLOBAL": 1 if "CACHE" in opmap else 0}
_STORES = [opmap[name] for name in opmap if name.startswith(("STORE_", "DELETE_")) and name.endswith(
    ("_ATTR", "_SUBSCR", "_SLICE")
)]  # fmt: skip


def _operands(code: CodeType, instructions: bytes, name: str) -> set[str]:
    found, opcodes = set(), instructions[::2]
    at = opcodes.find(opmap[name])
    while at >= 0:
        index = instructions[2 * at + 1]
        if at and opcodes[at - 1] == EXTENDED_ARG:
            index |= instructions[2 * at - 1] << 8
        found.add(code.co_names[index >> _FLAG_BITS.get(name, 0)])
        at = opcodes.find(opmap[name], at + 1)
    return found


class Usage:
    """What a function does with names, the functions and classes nested in it included."""

    def __init__(self, code: CodeType) -> None:
        instructions = code.co_code
        opcodes = instructions[::2]
        self.names = set(code.co_names)
        self.reads = _operands(code, instructions, "LOAD_GLOBAL") | _operands(code, instructions, "LOAD_NAME")
        self.rebinds = _operands(code, instructions, "STORE_GLOBAL")
        self.imports = opmap["IMPORT_NAME"] in opcodes
        self.stores = any(opcode in opcodes for opcode in _STORES)
        for constant in code.co_consts:
            if type(constant) is CodeType:
                inner = Usage(constant)
                self.names |= inner.names
                self.reads |= inner.reads
                self.rebinds |= inner.rebinds
                self.imports |= inner.imports
                self.stores |= inner.stores


usage_of = lru_cache(maxsize=1 << 15)(Usage)
