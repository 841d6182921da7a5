"""The environment as compiled code and a spawned process see it, and what early imports do to it."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import contextmanager
from itertools import takewhile

from spawnsafe.program.ownership import is_installed_module, module_vars
from spawnsafe.state.importing.environment import adopt
from spawnsafe.system import audit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Compiled code and the interpreter read these where no Python hook can see it.
_READ_NATIVELY = tuple(
    "PYTHON LD_ LC_ LANG TZ MALLOC_ GLIBC_ OMP_ GOMP_ KMP_ MKL_ OPENBLAS_ GOTO_ BLIS_ NUMEXPR_ NPY_"
    " CUDA NVIDIA_ CUBLAS_ CUDNN_ NCCL_ HIP_ ROCR_ PYTORCH_ ATEN_ DNNL_ ONEDNN_ TF_ XLA_ JAX_"
    " HDF5_ ARROW_ JE_ OPENCV_ RAYON_".split()
)


def _spelling(name: str | bytes) -> str:
    """As `os.environ` has it."""
    return os.fsdecode(name).upper() if sys.platform == "win32" else os.fsdecode(name)


def _entries() -> Iterator[str]:
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.GetEnvironmentStringsW.restype = ctypes.c_void_p
        at = block = kernel.GetEnvironmentStringsW()
        while entry := ctypes.wstring_at(at):
            yield entry
            at += len(entry.encode("utf-16-le", "surrogatepass")) + 2
        kernel.FreeEnvironmentStringsW(ctypes.c_void_p(block))
    else:
        entries: Any = ctypes.POINTER(ctypes.c_char_p)
        if sys.platform == "darwin":
            (locate := ctypes.CDLL(None)._NSGetEnviron).restype = ctypes.POINTER(entries)
            entries = locate()[0]
        else:
            entries = entries.in_dll(ctypes.pythonapi, "environ")
        yield from map(os.fsdecode, takewhile(lambda entry: entry is not None, entries or ()))


def current() -> dict[str, str]:
    """Unlike `os.environ`, this has what `os.putenv` and compiled code have set."""
    found: dict[str, str] = {}
    for entry in _entries():
        name, equals, value = entry.partition("=")
        if name and equals:
            found.setdefault(_spelling(name), value)
    return found


class Reads:
    """The variables that a template's imports have read, or may have."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._prefixes = _READ_NATIVELY

    @contextmanager
    def noting(self) -> Iterator[None]:
        environ: Any = type(os.environ)
        get = environ.__getitem__

        def noting_get(mapping: Any, name: Any) -> Any:
            if sys._getframe(1).f_code.co_name not in ("copy", "__iter__"):
                self._names.add(_spelling(name))
            return get(mapping, name)

        environ.__getitem__ = noting_get
        try:
            yield
        finally:
            environ.__getitem__ = get
        # A package's compiled code is taken to read whatever bears the package's name.
        self._prefixes += tuple(
            {
                f"{name.partition('.')[0].upper()}_"
                for name, module in list(sys.modules.items())
                if is_installed_module(name) and module_vars(module)["__file__"].endswith((".so", ".pyd"))
            }
        )

    def first_changed(self, then: dict[str, str]) -> str | None:
        changed = sorted(name for name, _ in then.items() ^ current().items())
        return next(
            (name for name in changed if name in self._names or name.startswith(self._prefixes)), None
        )


class Writes:
    """The variables that a template's imports have set, as a spawned worker's imports would again."""

    def __init__(self) -> None:
        self._values: dict[str, str | None] = {}
        self._unseen: set[str] = set()  # by `os.environ`

    @contextmanager
    def noting(self) -> Iterator[None]:
        before, names = current(), set[str]()
        # A write of the value that is there already counts too, as the parent may change it later.
        events = dict.fromkeys(("os.putenv", "os.unsetenv"), lambda name, *_: names.add(_spelling(name)))
        audit.listen(events)
        try:
            yield
        finally:
            audit.ignore(events)
        after = current()
        names.update(name for name, _ in before.items() ^ after.items())
        self._values = {name: after.get(name) for name in names}
        self._unseen = {name for name in names if os.environ.get(name) != after.get(name)}

    def repeat_over(self, parents: dict[str, str]) -> None:
        """Gives a worker its parent's environment, as the imports would have left it."""
        seen = parents | {name: value for name, value in self._values.items() if name not in self._unseen}
        adopt({name: value for name, value in seen.items() if value is not None})
        for name in self._unseen:
            os.unsetenv(name) if (value := self._values[name]) is None else os.putenv(name, value)
