"""What a setting is."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PATCH = "."  # starts the name of a patch, which is its path from the module
CALLED = "call of "  # starts the name of what a call has set up; the function and its data follow
SET_BY = ", set by "  # follows that path if the program has made the patch through a library's setters


class Setting:
    """One row of the table. It is read and written only once `module` is imported, which both are given.

    `set_by` names the functions and attributes through which a program sets it, the usual one first.
    `read_by` names those without which it does not matter, if that is not the whole package.
    With `only_adds`, an empty value is not sent, which spares each worker the reading.
    With `only_if_named`, it counts only if the program's own code names a setter, as libraries call them too.
    A writer may return a function, which is then called after each later import.
    Without a writer, each worker keeps its own, and a difference is warned of in every mode.
    """

    def __init__(
        self,
        module: str,
        name: str,
        set_by: str,
        read: Callable[[Any], object],
        write: Callable[[Any, Any], object] | None,
        *,
        changes_results: bool = True,
        read_by: str = "",
        only_adds: bool = False,
        only_if_named: bool = False,
    ) -> None:
        self.module, self.name, self.set_by = module, name, set_by.split()
        self.read_by, self.only_adds, self.only_if_named = read_by.split(), only_adds, only_if_named
        self.read, self.write, self.changes_results = read, write, changes_results
        self.setters = name.partition(SET_BY)[2].split()
        self.is_patch = name.startswith(PATCH) and not self.setters


def accessors(module: str, name: str, getter: str, setter: str, *, changes_results: bool = True) -> Setting:
    """A setting with one function to read it and one to write it."""
    return Setting(
        module,
        name,
        setter,
        lambda found: getattr(found, getter)(),
        lambda found, value: getattr(found, setter)(value),
        changes_results=changes_results,
    )


def registry(module: str, name: str, set_by: str, get: Callable[[Any], dict], **options: Any) -> Setting:
    """A setting that is a dict, to which the parent's entries are added."""
    return Setting(
        module, name, set_by, lambda m: dict(get(m)), lambda m, entries: get(m).update(entries), **options
    )
