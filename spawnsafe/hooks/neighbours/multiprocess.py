"""`multiprocess`, a copy of multiprocessing that pickles with dill. Its starts go through the same hooks."""

from __future__ import annotations

import functools
from io import BytesIO

from spawnsafe.hooks.start import patches as start
from spawnsafe.state import snapshots
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.hooks.patching import Patches


def patch(package: Any, patches: Patches) -> None:
    start.patch_dump(lambda process: None, package.reduction, patches)
    start.patch_process(package.process, patches)
    start.patch_get_context(package.context, patches)
    _patch_dumps(package.reduction.ForkingPickler, patches)


def _patch_dumps(pickler_class: Any, patches: Patches) -> None:
    original = pickler_class.dumps.__func__

    @functools.wraps(original)
    def dumps(cls: Any, obj: object, protocol: int | None = None, *args: Any, **kwargs: Any) -> Any:
        try:
            data = original(cls, obj, protocol, *args, **kwargs)
        except Exception as error:
            if not settings.installed:
                raise
            from spawnsafe.send.neighbour import NeighbourSender
            from spawnsafe.send.roots import of_neighbours_message

            def theirs(file: Any) -> Any:
                return cls(file, protocol, *args, **kwargs)

            NeighbourSender(theirs, buffer := BytesIO(), obj, protocol, of_neighbours_message).after_failure(
                error
            )
            return buffer.getbuffer()
        if snapshots.withholding:
            from spawnsafe.program.reach import code_in

            snapshots.serve(code_in(obj))
        return data

    patches.set(pickler_class, "dumps", classmethod(dumps))
