"""How multiprocessing and its copy, `multiprocess`, each pickle the messages of their pools and queues."""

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
        self, encode: Callable[..., bytes], decode: Callable[..., Any], is_in_use: Callable[[], bool]
    ) -> None:
        self.encode, self.decode = encode, decode
        self.is_in_use = is_in_use  # false once the program has put its own into the package


by_package = {STANDARD: Serializer(encode, decode, pickler.is_ours)}
