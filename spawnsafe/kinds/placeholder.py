"""What arrives in place of something that was left behind. Any use of it raises."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from contextlib import suppress

from spawnsafe.kinds.kind import Unmovable
from spawnsafe.program.classes import empty_class
from spawnsafe.program.ownership import frames
from spawnsafe.report.errors import TransferError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or".split()
_USES = [
    *"setattr delattr call iter next reversed contains len bool getitem setitem delitem enter exit"
    " aenter aexit aiter anext await eq ne lt le gt ge neg pos abs invert int float complex index round trunc"
    " floor ceil str bytes format fspath buffer copy deepcopy reduce reduce_ex dir".split(),
    *(side + name for name in _OPERATORS for side in ("", "r", "i")),
]


class Placeholder:
    __slots__ = ("__weakref__", "_facts")

    def __init__(self, module: str, name: str, text: str) -> None:
        object.__setattr__(self, "_facts", [module, name, text])

    def __getattribute__(self, name: str) -> Any:
        return _apparent_class(self) if name == "__class__" else _refuse(self)

    def __repr__(self) -> str:
        return f"<{facts(self)[1]} that spawnsafe left behind>"


def facts(placeholder: Any) -> list[str]:
    return object.__getattribute__(placeholder, "_facts")


def _refuse(placeholder: Placeholder, *args: object, **kwargs: object) -> NoReturn:
    _stop(facts(placeholder)[2])


def _stop(report: str) -> NoReturn:
    """Raises, and fails the run. A look by spawnsafe itself is no use."""
    asker = sys._getframe(2)
    while asker.f_back and asker.f_globals is globals():
        asker = asker.f_back
    is_ours = str(asker.f_globals.get("__name__")).startswith("spawnsafe.")
    # The unpickler has no frame. It may have used the placeholder itself, or through a function of ours.
    is_loading = any(
        each and each.f_code.co_name in ("load", "_loads", "decode") for each in (asker, asker.f_back)
    )
    # A global that cannot be rebuilt without it is left behind too, which matters only if that is used.
    is_inheriting = any(
        each.f_globals.get("__name__") == "spawnsafe.state.worker.merge" for each in frames(asker)
    )
    if (is_loading or not is_ours) and not is_inheriting:
        _fail_run(report)
    raise TransferError(report)


def _fail_run(report: str) -> None:
    from spawnsafe.report import publish
    from spawnsafe.system import said, stop

    if said.is_first(report):
        publish.say(report)
    stop.fail_at_exit()
    stop.announce(report)


def stop_for_rejected() -> str | None:
    """For the TypeError of compiled code that has rejected a placeholder by its type, without touching it."""
    reports = dict.fromkeys(facts(each)[2] for each in gc.get_objects() if type(each) is Placeholder)
    if not reports:
        return None
    _fail_run(report := "\n\n".join(["spawnsafe: compiled code was given one of these", *list(reports)[:5]]))
    return report


# Hashing stays, since a placeholder may arrive in a set.
for _use in _USES:
    setattr(Placeholder, f"__{_use}__", _refuse)


def _apparent_class(placeholder: Placeholder) -> type:
    """Keeps `isinstance` from sending the worker down another branch than under fork.

    Not for other packages' compiled classes, whose code trusts `isinstance` before it reads memory.
    """
    module, name, _ = facts(placeholder)
    cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if not isinstance(cls, type):
        return Placeholder
    if "ctypes" in module or any(map(_is_foreign_extension, cls.__mro__)):
        return Placeholder
    return cls


def _is_foreign_extension(cls: type) -> bool:
    source = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return not source.endswith(".py") and cls.__module__.partition(".")[0] not in {
        *sys.stdlib_module_names,
        "__main__",
    }


def label(pairs: list[tuple[object, str]]) -> None:
    """Gives each placeholder its report.

    Paths are known only once the whole payload has been pickled, so reports arrive after it.
    """
    for placeholder, text in pairs:
        if type(placeholder) is Placeholder:
            facts(placeholder)[2] = text


def leave_whole(pairs: list[tuple[Any, str]]) -> None:
    """Makes each of these library objects raise on any use, as its code may pass a field to compiled code."""
    for obj, text in pairs:

        def refuse(*args: object, text: str = text, **kwargs: object) -> NoReturn:
            _stop(text)

        def look(self: object, name: str, text: str = text) -> type:
            return type(self).__mro__[1] if name == "__class__" else _stop(text)

        methods = {f"__{use}__": refuse for use in _USES} | {
            "__getattribute__": look,
            "__del__": lambda _: None,
        }
        with suppress(TypeError):  # its class is compiled, and so holds no field of Python's
            cls = empty_class(type(type(obj)), type(obj).__qualname__, (type(obj),), type(obj).__module__, [])
            for name, method in methods.items():
                type.__setattr__(cls, name, method)
            object.__setattr__(obj, "__class__", cls)


def rebuild_or_leave(function: Callable[..., Any], args: tuple, module: str, name: str) -> Any:
    """Reopens a file, or gives a placeholder: one that has gone matters only if the worker uses it."""
    try:
        return function(*args)
    except Exception as error:
        why = str(error) if isinstance(error, Unmovable) else f"{type(error).__name__}: {error}"
        return Placeholder(
            module, name, f"spawnsafe: a {name} could not be opened again in this process: {why}"
        )


def attribute_of(owner: object, name: str) -> Any:
    """`getattr`, except that a stored `file.write` is left behind with its file."""
    return owner if type(owner) is Placeholder else getattr(owner, name)
