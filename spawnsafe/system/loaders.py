"""Lets an import finder stand around the running of a module that other finders find."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Around = Callable[[Any, Callable[[], None]], object]  # given the module, and the call that runs it


def find_with(
    finder: object, name: str, path: Any, around: Around, wanted: Callable[[Any], bool] = bool
) -> Any:
    """The spec that the finders after this one give. If it is wanted, `around` runs its module."""
    for other in sys.meta_path[sys.meta_path.index(finder) + 1 :]:  # type: ignore[arg-type]
        if hasattr(other, "find_spec") and (spec := other.find_spec(name, path)) is not None:
            if hasattr(spec.loader, "exec_module") and wanted(spec):
                spec.loader = _Loader(spec.loader, around)  # type: ignore[assignment]
            return spec
    return None


class _Loader:
    def __init__(self, loader: Any, around: Around) -> None:
        self._loader, self._around = loader, around

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._around(module, lambda: self._loader.exec_module(module))
