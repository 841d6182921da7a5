"""What multiprocessing's own fork server already does, so that no template is needed."""

from __future__ import annotations


def is_warm_already() -> bool:
    """Whether the program has its own preload list, or the fork server imports the script, as from 3.14."""
    from multiprocessing import forkserver

    imports_script = "init_main_from_path" in forkserver.ForkServer.ensure_running.__code__.co_consts
    return imports_script or forkserver._forkserver._preload_modules != ["__main__"]  # type: ignore[attr-defined]
