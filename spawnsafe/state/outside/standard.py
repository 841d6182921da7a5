"""The settings of the interpreter and the standard library."""

from __future__ import annotations

import builtins
import os
import sys
from types import ModuleType

from spawnsafe.program.modules import is_program_class, is_program_module
from spawnsafe.program.namespaces import LazyModule, canonical, find
from spawnsafe.program.ownership import ATOMS, MAIN_NAMES, class_module, class_name, module_of, module_vars
from spawnsafe.state.outside.setting import Setting, accessors, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CONTEXT = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_DIALECT = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict".split()


def _read_decimal(decimal: Any) -> list:
    contexts = decimal.getcontext(), decimal.DefaultContext
    traps = [sorted(signal.__name__ for signal, is_on in each.traps.items() if is_on) for each in contexts]
    return [[[getattr(each, name) for name in _CONTEXT] for each in contexts], traps]


def _write_decimal(decimal: Any, value: list) -> None:
    for context, fields, traps in zip((decimal.getcontext(), decimal.DefaultContext), *value, strict=True):
        for name, field in zip(_CONTEXT, fields, strict=True):
            setattr(context, name, field)
        context.traps = {signal: signal.__name__ in traps for signal in context.traps}


def _read_filters(warnings: Any) -> list[tuple]:
    """Categories go by name, so that none is imported for the sake of its filter."""

    def text(pattern: Any) -> str:
        return f"{pattern}\\Z" if type(pattern) is str else getattr(pattern, "pattern", "")

    return [
        (action, text(message), class_module(category), class_name(category), text(module), line)
        for action, message, category, module, line in list(warnings.filters)
        if isinstance(category, type)
    ]


def _write_filters(warnings: Any, filters: list[tuple]) -> Callable[[], None]:
    made: dict[int, tuple] = {}

    def add_known() -> None:
        """Each goes in front of those that it precedes in the parent."""
        for at in [at for at in reversed(range(len(filters))) if at not in made]:
            action, message, home, name, module, line = filters[at]
            found = getattr(sys.modules.get(home), name, None) if home == "spawnsafe" else find(home, name)
            if isinstance(found, type):
                warnings.filterwarnings(action, message, found, module, line)
                made[at] = warnings.filters.pop(0)
                later = (
                    n
                    for n, each in enumerate(warnings.filters)
                    if any(each is made[k] for k in made if k > at)
                )
                warnings.filters.insert(next(later, len(warnings.filters)), made[at])

    warnings.resetwarnings()
    add_known()
    return add_known


def _read_umask(_: object) -> int:
    if os.path.exists("/proc/self/status"):  # to ask in any other way is to change it for a moment
        with open("/proc/self/status", "rb") as status:
            return int(status.read().partition(b"Umask:")[2].split()[0], 8)
    os.umask(mask := os.umask(0o077))
    return mask


def _read_temporary_folder(tempfile: Any) -> object:
    """None for the one that the first use fills in, as any process would."""
    return None if tempfile.tempdir == tempfile._candidate_tempdir_list()[0] else tempfile.tempdir


def _read_dialects(csv: Any) -> dict:
    return {
        name: [getattr(csv.get_dialect(name), field) for field in _DIALECT] for name in csv.list_dialects()
    }


def _write_dialects(csv: Any, dialects: dict) -> None:
    for name, fields in dialects.items():
        csv.register_dialect(name, **dict(zip(_DIALECT, fields, strict=True)))


def _stream(name: str) -> Setting:
    """A stream that the program has redirected. One of a notebook or a test runner is its own affair."""

    def read(_: object) -> object:
        stream = getattr(sys, name)
        is_programs = class_module(type(stream)) == "_io" or is_program_class(type(stream))
        return stream if is_programs and stream is not getattr(sys, f"__{name}__") else None

    def write(_: object, stream: object) -> None:
        if stream is not None or read(sys) is not None:
            setattr(sys, name, getattr(sys, f"__{name}__") if stream is None else stream)

    return Setting("sys", name, f"redirect_{name}", read, write, changes_results=False)


def _read_reducers(copyreg: Any) -> dict:
    table = dict(copyreg.dispatch_table)
    return {cls: each for cls, each in table.items() if is_program_module(getattr(each, "__module__", None))}


def _read_encodings(_: object) -> list:
    streams = (each for each in (sys.__stdout__, sys.__stderr__) if each)
    return [
        {"encoding": each.encoding, "errors": each.errors, "line_buffering": each.line_buffering}
        for each in streams
    ]


def _write_encodings(_: object, options: list) -> None:
    for stream, each in zip(filter(None, (sys.__stdout__, sys.__stderr__)), options, strict=False):
        stream.reconfigure(**each)


def _read_fake_modules(_: object) -> dict:
    """The entries of sys.modules that block an import or stand in for one.

    A bare module goes as its names.
    """
    fakes: dict = {}
    for name, each in sys.modules.copy().items():
        if type(each) is not ModuleType:
            if (
                each is None
                or class_module(type(each)) in ("unittest.mock", "types")
                or (is_program_class(type(each)) and not issubclass(type(each), ModuleType))
            ):
                fakes[name] = each
        elif (
            each.__spec__ is None
            and "__file__" not in vars(each)
            and (_holds_programs(each) or (name.isidentifier() and _holds_data(each)))
            and name not in MAIN_NAMES
        ):
            fakes[name] = {key: value for key, value in vars(each).items() if key[:2] != "__"}
    return fakes


def _holds_programs(module: ModuleType) -> bool:
    homes = {home for home in map(module_of, list(vars(module).values())) if type(home) is str}
    return "unittest.mock" in homes or any(map(is_program_module, homes))


def _holds_data(module: ModuleType) -> bool:
    """Compiled code makes bare modules too, for its functions, its types and its switches."""
    classes = {type(value) for name, value in vars(module).items() if name[:2] != "__"}
    return bool(classes - {bool}) and classes <= {*ATOMS, tuple, list, set, dict}


def _write_fake_modules(_: object, fakes: dict) -> None:
    for name, each in fakes.items():
        if type(each) is dict:
            is_bare = module_vars(module := sys.modules.get(name)).get("__spec__", True) is None
            vars(module := module if is_bare else ModuleType(name)).update(each)
        sys.modules[name] = module if type(each) is dict else each  # type: ignore[assignment]


def _read_aliases(_: object) -> dict[str, str]:
    """The program's modules that sys.modules has under a second name."""
    names = {name: module_vars(each).get("__name__", name) for name, each in sys.modules.copy().items()}
    others = (name for name, own in names.items() if own != name and name not in MAIN_NAMES and own in names)
    return {name: canonical(names[name]) for name in others if is_program_module(names[name])}


def _write_aliases(_: object, aliases: dict[str, str]) -> None:
    for alias, name in aliases.items():
        sys.modules[alias] = sys.modules.get(name) or LazyModule(name)


def _read_translation(gettext: Any) -> object:
    installed = getattr(vars(builtins).get("_"), "__self__", None)
    return installed if isinstance(installed, gettext.NullTranslations) else None


def _read_types(mimetypes: Any) -> list | None:
    """Only once they are in use, as the first use reads the system's lists."""
    return mimetypes._db and [mimetypes._db.types_map, mimetypes._db.types_map_inv]


def _write_types(mimetypes: Any, maps: list | None) -> None:
    if maps and not mimetypes._db:
        mimetypes.init([])
    for own, parents in zip(_read_types(mimetypes) or (), maps or (), strict=False):
        for strict in (False, True):
            own[strict].update(parents[strict])


SETTINGS = [
    Setting("decimal", "context", "setcontext localcontext prec rounding", _read_decimal, _write_decimal),
    Setting(
        "warnings",
        "filters",
        "filterwarnings simplefilter",
        _read_filters,
        _write_filters,
        changes_results=False,
    ),
    accessors("sys", "recursion limit", "getrecursionlimit", "setrecursionlimit", changes_results=False),
    accessors(
        "sys", "integer digits", "get_int_max_str_digits", "set_int_max_str_digits", changes_results=False
    ),
    Setting(
        "sys",
        "fake modules",
        "modules",
        _read_fake_modules,
        _write_fake_modules,
        changes_results=False,
        only_adds=True,
    ),
    Setting(
        "sys",
        "module aliases",
        "modules",
        _read_aliases,
        _write_aliases,
        changes_results=False,
        only_adds=True,
    ),
    Setting(
        "sys", "stream encodings", "reconfigure", _read_encodings, _write_encodings, changes_results=False
    ),
    Setting(
        "gettext",
        "translation",
        "install",
        _read_translation,
        lambda m, v: v and v.install(),
        changes_results=False,
    ),
    _stream("stdout"),
    _stream("stderr"),
    Setting(
        "locale",
        "locale",
        "setlocale",
        lambda m: m.setlocale(m.LC_ALL),
        lambda m, v: m.setlocale(m.LC_ALL, v),
    ),
    Setting("time", "time zone", "tzset", lambda m: (m.timezone, *m.tzname), lambda m, v: m.tzset()),
    Setting("os", "umask", "umask", _read_umask, lambda m, v: m.umask(v), changes_results=False),
    accessors("socket", "default timeout", "getdefaulttimeout", "setdefaulttimeout", changes_results=False),
    accessors("csv", "field size limit", "field_size_limit", "field_size_limit", changes_results=False),
    Setting("csv", "dialects", "register_dialect", _read_dialects, _write_dialects),
    Setting("mimetypes", "types", "add_type", _read_types, _write_types, only_adds=True, only_if_named=True),
    registry("sqlite3", "adapters", "register_adapter", lambda m: m.adapters, only_if_named=True),
    registry("sqlite3", "converters", "register_converter", lambda m: m.converters, only_if_named=True),
    Setting(
        "tempfile",
        "temporary folder",
        "tempdir",
        _read_temporary_folder,
        lambda m, v: setattr(m, "tempdir", v),
        changes_results=False,
    ),
    Setting(
        "copyreg",
        "reducers",
        "pickle",
        _read_reducers,
        lambda m, v: m.dispatch_table.update(v),
        changes_results=False,
    ),
]
