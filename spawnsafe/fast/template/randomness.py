"""Gives each of a template's workers its own random numbers, wherever a spawned one would have them."""

from __future__ import annotations

import gc
import random
import sys
from contextlib import contextmanager

from spawnsafe.system.loaders import find_with

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_WORDS = 624  # in a Mersenne Twister's state, which is renewed once as many have been drawn
_MOST_RENEWALS = 200


class Generators:
    """The random generators that a template's imports have made or seeded."""

    def __init__(self) -> None:
        self._unseeded: dict[int, random.Random] = {}
        self._unseeded_numpy: list[Any] = []
        self._state = random.getstate()
        self._torch_seed: int | None = None

    @contextmanager
    def noting(self) -> Iterator[None]:
        seed, urandom, entropy = random.Random.seed, random._urandom, set[int]()  # type: ignore[attr-defined]

        def noting_seed(generator: Any, a: Any = None, version: int = 2) -> None:
            self._unseeded.pop(id(generator), None)
            if a is None:
                self._unseeded[id(generator)] = generator
            seed(generator, a, version)

        def noting_urandom(
            size: int,
        ) -> bytes:  # NumPy seeds a generator from here, unless it is given a seed
            entropy.add(int.from_bytes(drawn := urandom(size), "big"))
            return drawn

        random.Random.seed, vars(random)["_urandom"] = noting_seed, noting_urandom  # type: ignore[method-assign,assignment]
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            random.Random.seed, vars(random)["_urandom"] = seed, urandom  # type: ignore[method-assign]
            sys.meta_path.remove(self)
        if numpy_random := sys.modules.get("numpy.random"):
            made = (each for each in gc.get_objects() if issubclass(type(each), numpy_random.BitGenerator))
            drawn = ((each, getattr(each._seed_seq, "entropy", None)) for each in made)
            self._unseeded_numpy = [each for each, bits in drawn if type(bits) is int and bits in entropy]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return find_with(self, name, path, self._import_torch) if name == "torch" else None

    def _import_torch(self, torch: Any, execute: Callable[[], None]) -> None:
        execute()
        self._torch_seed = torch.initial_seed()

    def seeded_global(self) -> str | None:
        """The module whose global generator has been seeded. The seed may be fixed, or differ by process."""
        if not _follows_by_drawing(self._state, random.getstate()):
            return "random"
        self._state = random.getstate()
        numpy_random = sys.modules.get("numpy.random")
        if numpy_random and numpy_random.mtrand._rand._bit_generator._seed_seq is None:
            return "numpy.random"
        if self._torch_seed is not None and sys.modules["torch"].initial_seed() != self._torch_seed:
            return "torch"
        return None

    def seed_afresh(self) -> None:
        """In a worker. `random` sees to its own global generator after a fork."""
        for generator in self._unseeded.values():
            generator.seed()
        for bits in self._unseeded_numpy:
            bits.__init__()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if "torch" in sys.modules:
            sys.modules["torch"].default_generator.seed()


def _follows_by_drawing(before: tuple, now: tuple) -> bool:
    (clone := random.Random(0)).setstate(before)
    for _ in range(_MOST_RENEWALS):
        if clone.getstate()[1][:_WORDS] == now[1][:_WORDS]:
            return True
        clone.getrandbits(32 * _WORDS)
    return False
