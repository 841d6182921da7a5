"""The first of spawnsafe that a new interpreter runs. `hooks.start.boot_code` writes the call."""

from __future__ import annotations

import pickle

from spawnsafe import activation


def run(pickled: bytes) -> None:
    """Calls a function of the parent's choosing with the means to switch spawnsafe on, and its arguments."""
    function, arguments = pickle.loads(pickled)
    function(activation.configure, *arguments)
