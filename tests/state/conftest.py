import os
import shutil
from multiprocessing import get_all_start_methods

import pytest

from .tools import PROGRAMS


@pytest.fixture
def program(run, tmp_path):
    """Runs a copy of a file in programs/ under `spawnsafe run`."""

    def program(name, *flags, method="spawn", args=()):
        if method not in get_all_start_methods():
            pytest.skip(f"no {method} on this platform")
        shutil.copy(PROGRAMS / name, tmp_path)
        flags = (*os.environ.get("TEST_FLAGS", "").split(), *flags, "--start-method", method)
        return run.python("-m", "spawnsafe", "run", *flags, name, *args)

    return program
