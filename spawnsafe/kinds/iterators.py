"""The iterators of `itertools` that can be made again. From 3.14, Python no longer pickles any."""

from __future__ import annotations

import gc
import sys
from itertools import chain, count, cycle, islice, repeat
from operator import length_hint

from spawnsafe.kinds.kind import Kind, SendContext

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from spawnsafe.kinds.kind import Reduction


def reduce_count(counter: Any) -> Reduction:
    import ast

    return count, ast.literal_eval(repr(counter).removeprefix("count")[:-1] + ",)")


def _carry(iterator: Any, context: SendContext) -> Reduction:
    cls, (_, *held) = type(iterator), gc.get_referents(iterator)  # the first is its class
    if cls is count:
        return reduce_count(iterator)
    if cls is repeat:
        left = length_hint(iterator, -1)
        return repeat, (*held, left) if left >= 0 else (*held,)
    if cls is chain:
        return _chain, (*held,)
    if len(held) == 2:
        return _cycle, (*held,)
    # Past its first round a cycle hides its position. One more round shows it, and ends where it began.
    return cycle, (list(islice(iterator, len(held[0]))),)


def _chain(later: Any = (), current: Any = ()) -> Iterator[object]:
    return chain(current, chain.from_iterable(later))


def _cycle(unseen: Iterator[object], seen: list) -> Iterator[object]:
    made = cycle(chain(seen, unseen))
    list(islice(made, len(seen)))
    return made


KINDS = [
    Kind(
        "itertools iterator",
        "itertools.chain itertools.count itertools.cycle itertools.repeat",
        why="from Python 3.14, pickle cannot send the iterators of itertools",
        fix="send what it is made from, and make it in the worker",
        when=lambda obj, context: sys.version_info >= (3, 14),
        carry=_carry,
    )
]
