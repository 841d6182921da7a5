"""The source text with which a new interpreter finds spawnsafe, before multiprocessing restores sys.path."""

from __future__ import annotations

import os
import sys
from io import BytesIO
from multiprocessing.reduction import ForkingPickler

from spawnsafe.kinds.kind import Call
from spawnsafe.send.encode import plain_dump
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SOURCE = """\
import sys
before, sys.path = sys.path, path
try:
    from spawnsafe import boot
except Exception as error:
    print("spawnsafe: not active in this worker:", repr(error), file=sys.stderr)
else:
    boot.run(pickled)
finally:
    sys.path = before
"""
_HOME = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
COMMAND_START = f"exec({_SOURCE!a}, "


def _names(path: list[str], function: Callable[..., object], arguments: tuple) -> dict[str, object]:
    plain_dump(
        ForkingPickler(nested := BytesIO()), (function, arguments)
    )  # loaded once spawnsafe is imported
    return {"path": [*path, _HOME], "pickled": nested.getvalue()}


def as_pickled_call(path: list[str], function: Callable[..., object], *arguments: object) -> Call:
    """For a worker, which runs it when it loads its preparation data."""
    if settings.fix and settings.inherit and settings.packages == (settings.SCRIPT,):
        from spawnsafe.report.publish import say_once

        # A frozen app keeps its own modules and those of libraries in one archive, with no way to tell.
        say_once(
            "in a frozen app, workers inherit only from the script and from the modules named in"
            " install(packages=[...])"
        )
    return Call(exec, _SOURCE, _names(path, function, arguments))


def before_command(args: list, function: Callable[..., object], *arguments: object) -> list:
    """A fork server's or a spare worker's command line, with the boot code in front of its own."""
    if getattr(sys, "frozen", False):
        # The app knows a server by how its command starts. That server imports no script, so needs no boot.
        return args
    at = args.index("-c") + 1
    names = _names([each for each in sys.path if isinstance(each, str)], function, arguments)
    return [*args[:at], f"{COMMAND_START}{names!a}); {args[at]}", *args[at + 1 :]]
