"""Whether a shared library can have code that runs as its process exits. Linux only."""

from __future__ import annotations

import mmap
import os
import struct
from functools import cache

_SECTION = struct.Struct("<4xI8xQQQI")  # its type, address, offset and size, and the section that it links to
_DYNAMIC, _SYMBOLS, _DESTRUCTORS = 6, 11, 15
_FINI = 13  # the entry of the dynamic section that names the library's last function
_REGISTRARS = (b"atexit", b"on_exit")  # C++ destructors of globals are registered with `__cxa_atexit`


def _has_none(elf: mmap.mmap) -> bool:
    if elf[:6] != b"\x7fELF\x02\x01":  # 64 bits, little-endian
        return False
    start, size, count = struct.unpack_from("<40xQ10xHH", elf)
    sections = [_SECTION.unpack_from(elf, start + size * number) for number in range(count)]
    by_type = {section[0]: section for section in sections}
    _, _, offset, length, _ = sections[by_type[_SYMBOLS][4]]  # the names of what it imports
    if any(elf.find(name, offset, offset + length) >= 0 for name in _REGISTRARS):
        return False
    _, _, offset, length, _ = by_type[_DYNAMIC]
    last = dict(struct.iter_unpack("<qQ", elf[offset : offset + length])).get(_FINI)
    # The compiler adds one destructor and a section for a last function, and neither does anything by itself.
    has_own_last = last is not None and not any(at == last and size < 32 for _, at, _, size, _ in sections)
    return not has_own_last and by_type.get(_DESTRUCTORS, (0,) * 5)[3] <= 8


@cache
def may_have_any(path: str) -> bool:
    if not os.path.isfile(path):  # a device, or a file that has been deleted
        return True
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as elf:
            return not _has_none(elf)
    except (OSError, ValueError, LookupError, struct.error):
        return True
