"""Tells, of an error in a worker, that it came from a library which the parent had set up differently."""

from __future__ import annotations

import sys

from spawnsafe.program.ownership import (
    class_module,
    frames,
    is_installed_module,
    is_users_file,
    module_of,
    module_vars,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from spawnsafe.state.outside.setting import Setting

_MOST_MODULES = 100  # of a package that is not in the table; in a larger one, some cache always differs

differing: dict[str, Setting] = {}  # by package: a setting or patch of the parent's that this worker lacks
parents_sizes: dict[str, dict[str, int]] = {}


def _sizes(module: str) -> dict[str, int]:
    """How full each of a module's containers and optional values is."""
    names = module_vars(sys.modules.get(module)).copy()
    for cls in [
        each for each in names.values() if issubclass(type(each), type) and class_module(each) == module
    ]:
        names |= {
            f"{cls.__name__}.{k}": v
            for k, v in vars(cls).items()
            if type(v) in (dict, list, set) and k[:2] != "__"
        }
    return {
        name: len(value)
        if type(value) in (dict, list, set)
        else int(value is not None and value is not False)
        for name, value in names.items()
        if name[:2] != "__" and not callable(value) and "cache" not in name.lower()
    }


def sizes_of_libraries() -> dict[str, dict[str, int]]:
    """For the installed packages that the running code names, as that code may have set them up."""
    running = [frame for frame in frames(sys._getframe()) if is_users_file(frame.f_code.co_filename)]
    named = (
        frame.f_globals.get(name, sys.modules.get(name))
        for frame in running
        for name in frame.f_code.co_names
    )
    homes = map(module_of, named)
    sizes: dict[str, dict[str, int]] = {}
    for package in {str(home).partition(".")[0] for home in homes if is_installed_module(home)}:
        modules = [
            name
            for name in list(sys.modules)
            if name.startswith(package) and name.partition(".")[0] == package
        ]
        sizes |= {name: _sizes(name) for name in modules} if len(modules) <= _MOST_MODULES else {}
    return sizes


def _lacking(modules: Iterable[str]) -> str | None:
    for module in modules:
        own = _sizes(module)
        if name := next(
            (name for name, size in parents_sizes.get(module, {}).items() if size > own.get(name, size)), None
        ):
            return f"{module}.{name}"
    return None


def explain(error: BaseException) -> tuple[str, str] | None:
    """The reason and the advice, if the error comes from such a library."""
    modules, entry = [type(error).__module__], error.__traceback__
    while entry:
        modules.append(entry.tb_frame.f_globals.get("__name__", ""))
        entry = entry.tb_next
    for package in dict.fromkeys(
        name.partition(".")[0] for name in reversed(modules) if is_installed_module(name)
    ):
        if setting := differing.get(package):
            call = f"{setting.module}.{setting.set_by[0]}"
            if setting.is_patch:
                return (
                    f"it failed in {package}, where the parent has patched {call} and this worker has not",
                    "make the patch through spawnsafe.in_every_worker(function, ...), or run with --fix",
                )
            return (
                f"it failed in {package}, where the parent has called {call} and this worker has not",
                f"make that call through spawnsafe.in_every_worker({call}, ...)",
            )
        if name := _lacking(each for each in modules if each.partition(".")[0] == package):
            return (
                f"it failed in {package}, which the parent may have set up: {name} holds less in this worker",
                "make the call that sets it up through spawnsafe.in_every_worker(function, ...)",
            )
    return None
