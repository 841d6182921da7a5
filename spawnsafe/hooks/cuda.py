"""Tells a forked worker that cannot use CUDA which line started it, and how to spawn it."""

from __future__ import annotations

import functools
import sys

from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def watch_forked_child() -> None:
    """Wraps the function through which torch starts CUDA, but only where that is sure to fail."""
    cuda: Any = sys.modules.get("torch.cuda")
    if not (settings.installed and hasattr(cuda, "_lazy_init") and getattr(cuda, "_is_in_bad_fork", bool)()):
        return
    original, text = cuda._lazy_init, _explanation()

    @functools.wraps(original)
    def lazy_init() -> Any:
        try:
            return original()
        except RuntimeError as error:
            if "forked subprocess" in str(error) and "spawnsafe:" not in str(error):
                error.args = (f"{error}\n\n{text}",)  # a DataLoader passes on the message alone
            raise

    cuda._lazy_init = lazy_init


def _explanation() -> str:
    """A forked child's stack is still its parent's."""
    from spawnsafe.program.ownership import is_users_file

    frame: Any = sys._getframe()
    is_loader = False
    while frame and not is_users_file(frame.f_code.co_filename):
        is_loader |= frame.f_globals.get("__name__") == "torch.utils.data.dataloader"
        frame = frame.f_back
    place = f" at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
    edit = (
        'give the DataLoader multiprocessing_context="spawn"'
        if is_loader
        else 'start it from multiprocessing.get_context("spawn")'
    )
    return (
        f"spawnsafe: this worker was forked{place}, after its parent had started CUDA\n"
        f"  To fix it, {edit},\n"
        "  or run: python -m spawnsafe run --fix --start-method spawn SCRIPT"
    )
