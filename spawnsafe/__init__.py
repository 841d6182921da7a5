"""Explains, and when asked repairs, what breaks when multiprocessing uses spawn or forkserver.

Importing this package changes nothing, and loads nothing else until a name is used.

PYTEST_DONT_REWRITE, or pytest warns that `spawnsafe run -m pytest` has imported its plugin already.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    # PyInstaller finds modules by these lines too. Only source text that is sent to workers imports `boot`.
    from typing import Any

    from spawnsafe import boot  # noqa: F401
    from spawnsafe.api import check, in_every_worker, install, picklable, register, uninstall
    from spawnsafe.repair.locks import strip_locks
    from spawnsafe.repair.per_process import per_process
    from spawnsafe.report.errors import TransferError, TransferWarning
    from spawnsafe.report.model import Finding, Report

__all__ = [
    "Finding",
    "Report",
    "TransferError",
    "TransferWarning",
    "check",
    "in_every_worker",
    "install",
    "per_process",
    "picklable",
    "register",
    "strip_locks",
    "uninstall",
]

_HOMES = {
    "Finding": "report.model",
    "Report": "report.model",
    "TransferError": "report.errors",
    "TransferWarning": "report.errors",
    "per_process": "repair.per_process",
    "strip_locks": "repair.locks",
}


def load_ipython_extension(shell: "Any") -> None:
    """`%load_ext spawnsafe` calls it, to get the `%spawnsafe` magic."""
    from spawnsafe import magic

    shell.register_magic_function(magic.spawnsafe)


if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'spawnsafe' has no attribute {name!r}")
        globals()[name] = getattr(__import__(f"spawnsafe.{_HOMES.get(name, 'api')}", fromlist=[name]), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
