"""`multiprocess`, a copy of multiprocessing that pickles with dill. It gets the same hooks."""

from __future__ import annotations

import functools
from io import BytesIO

from spawnsafe.hooks import pickler, queue, serializers
from spawnsafe.hooks.neighbours import loadable
from spawnsafe.hooks.pool import patches as pool
from spawnsafe.hooks.start import patches as start
from spawnsafe.send.decode import decode
from spawnsafe.state.parent import snapshots
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.hooks.patching import Patches
    from spawnsafe.send.roots import Describe


def patch(package: Any, patches: Patches) -> None:
    start.patch_dump(lambda process: None, package.reduction, patches)
    start.patch_process(package.process, patches)
    start.patch_get_context(package.context, patches)
    loadable.patch(package.reduction.ForkingPickler, patches)
    serializers.by_package[package.__name__] = _patch_pickler(package.reduction, patches)
    patches.on_import(f"{package.__name__}.queues", queue.patch)
    patches.on_import(f"{package.__name__}.pool", pool.patch)


def _patch_pickler(reduction: Any, patches: Patches) -> serializers.Serializer:
    pickler_class, dill = reduction.ForkingPickler, reduction.pickle
    their_dumps, their_loads = pickler_class.dumps.__func__, pickler_class.loads
    their_decode = functools.partial(decode, unpickler_class=dill.Unpickler)

    def write(
        cls: Any, obj: object, describe: Describe | None, protocol: int | None, *args: Any, **kwargs: Any
    ) -> Any:
        try:
            data = their_dumps(cls, obj, protocol, *args, **kwargs)
        except Exception as error:
            if not settings.installed:
                raise
            from spawnsafe.send.neighbour import NeighbourSender

            def theirs(file: Any) -> Any:
                return cls(file, protocol, *args, **kwargs)

            NeighbourSender(theirs, buffer := BytesIO(), obj, protocol, describe).after_failure(error)
            data = buffer.getbuffer()
        if snapshots.withholding:
            from spawnsafe.program.reach import code_in

            snapshots.serve(code_in(obj))
        return data

    @functools.wraps(their_dumps)
    def dumps(cls: Any, obj: object, protocol: int | None = None, *args: Any, **kwargs: Any) -> Any:
        if type(obj) in pickler.encoders:
            return memoryview(pickler.encoders[type(obj)](obj))
        return write(cls, obj, None, protocol, *args, **kwargs)

    def loads(data: Any, *args: Any, **options: Any) -> Any:
        if args or options or not settings.installed:
            return their_loads(data, *args, **options)
        return their_decode(bytes(data))

    def encode(obj: object, describe: Describe | None = None, tag: bytes = b"") -> bytes:
        return b"".join([write(pickler_class, obj, describe, None), tag])

    def is_in_use() -> bool:
        return getattr(pickler_class.dumps, "__func__", None) is dumps and pickler_class.loads is loads

    patches.set(pickler_class, "dumps", classmethod(dumps))
    if their_loads is dill.loads:
        patches.set(pickler_class, "loads", staticmethod(loads))
    return serializers.Serializer(reduction.__package__, encode, their_decode, is_in_use)
