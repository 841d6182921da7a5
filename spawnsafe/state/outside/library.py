"""A module outside the program, seen as a namespace of its settings and the program's patches on it."""

from __future__ import annotations

import sys
from contextlib import suppress
from types import ModuleType

from spawnsafe.program.ownership import module_vars
from spawnsafe.state.outside import calls, installed, logs, standard
from spawnsafe.state.outside.setting import CALLED, PATCH, SET_BY, Setting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

SETTINGS = [*standard.SETTINGS, *logs.SETTINGS, *installed.SETTINGS]
_BY_KEY = {(setting.module, setting.name): setting for setting in SETTINGS}
_ABSENT: Any = ("spawnsafe: no such attribute",)

originals: dict[tuple[str, str], object] = {}  # what the inherited patches have replaced in this process


def _patch(module: str, key: str) -> Setting:
    path, _, setters = key.removeprefix(PATCH).partition(SET_BY)
    *steps, name = path.split(".")

    def owner(found: Any) -> Any:
        for step in steps:
            found = getattr(found, step)
        return found

    def read(found: Any) -> object:
        holder = owner(found)
        if isinstance(holder, type) or type(holder) is ModuleType:
            return vars(holder).get(name, _ABSENT)
        return getattr(holder, name, _ABSENT)

    def write(found: Any, value: Any) -> None:
        originals.setdefault((module, path), old := read(found))
        if type(value) is not tuple or value != _ABSENT:
            setattr(owner(found), name, value)
        elif old is not _ABSENT:
            delattr(owner(found), name)

    return Setting(module, key, setters or name, read, write, changes_results="cache" not in name.lower())


def setting_of(module: str, key: str) -> Setting:
    if key.startswith(logs.LOGGER):
        return logs.logger_setting(module, key.removeprefix(logs.LOGGER))
    if key.startswith(CALLED):
        return calls.setting(module, key)
    return _patch(module, key) if key.startswith(PATCH) else _BY_KEY[module, key]


class Library:
    def __init__(self, module: str, keys: Iterable[str]) -> None:
        self.module = module
        self.settings = {key: setting_of(module, key) for key in keys}
        self._after_imports: dict[str, Callable[[], object]] = {}

    def read(self) -> dict[str, object]:
        """Without the settings that this version of the library lacks."""
        values = {}
        for key, setting in self.settings.items():
            with suppress(Exception):
                value = setting.read(sys.modules[self.module])
                if not setting.only_adds or value:
                    values[key] = value
        return values

    def write(self, values: dict[str, object]) -> None:
        for key, value in values.items():
            write = self.settings[key].write
            if write and type(later := write(sys.modules[self.module], value)) is type(_patch):
                self._after_imports[key] = later  # type: ignore[assignment]

    def note_import(self) -> None:
        for later in self._after_imports.values():
            later()


def libraries(
    patches: dict[tuple[str, str], set[str]],
    called: set[tuple[str, str]],
    is_named: Callable[[list[str]], bool],
    *,
    fix: bool,
) -> list[Library]:
    """Those that this process has imported. Explain mode looks only at the settings that change results.

    `patches` has, for each place that the program has written, the setters through which it did.
    `called` has the keys of its other calls that set something up. `is_named` says whether its code has one
    of some names.
    """
    keys: dict[str, list[str]] = {}
    for setting in (*SETTINGS, *logs.loggers()):
        if (fix or setting.changes_results) and module_vars(sys.modules.get(setting.module)):
            if not setting.only_if_named or is_named(setting.set_by):
                keys.setdefault(setting.module, []).append(setting.name)
    for (module, path), setters in sorted(patches.items()):
        keys.setdefault(module, []).append(PATCH + path + SET_BY * bool(setters) + " ".join(sorted(setters)))
    for module, key in sorted(called):
        keys.setdefault(module, []).append(key)
    return [Library(module, names) for module, names in keys.items()]
