"""How each package that shares the hooks for pools and queues pickles their messages."""

from __future__ import annotations

from spawnsafe.hooks import pickler
from spawnsafe.send.decode import decode
from spawnsafe.send.encode import encode
from spawnsafe.system.packages import STANDARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Serializer:
    """`encode` and `decode` take the arguments of those in `send`."""

    def __init__(
        self,
        package: str,
        encode: Callable[..., bytes],
        decode: Callable[..., Any],
        is_in_use: Callable[[], bool],
    ) -> None:
        self.package, self.encode, self.decode = package, encode, decode
        self.is_in_use = is_in_use  # false once the program has put its own into the package


by_package = {STANDARD: Serializer(STANDARD, encode, decode, pickler.is_ours)}
makers: dict[str, Callable[[Any], Serializer]] = {}  # by module, for queues that each have their own


def of(queue: object) -> Any:
    """The serializer of a pool's queue, or None for a queue that is not known."""
    module = type(queue).__module__
    return makers[module](queue) if module in makers else by_package.get(module.removesuffix(".queues"))
