"""Stands in for `spawnsafe.pth` where that is not installed. `run` puts this folder on PYTHONPATH.

Any Python may come here, also an old one or one without spawnsafe, so the syntax is that of 2.7.
"""

import os
import sys


def _switch_on(home):  # type: ignore[no-untyped-def]
    if sys.version_info < (3, 10) or not os.environ.get("SPAWNSAFE"):
        return
    before = sys.path[:]
    if os.environ.get("SPAWNSAFE_PREFIX") == sys.prefix:
        sys.path.append(home)  # the parent may have found spawnsafe in its working folder
    else:
        from importlib.util import find_spec

        if not all(map(find_spec, ("spawnsafe", "cloudpickle", "psutil"))):
            return
    try:
        from spawnsafe import startup
    except ImportError:
        return
    finally:
        sys.path[:] = before
    startup.run()


def _step_aside():  # type: ignore[no-untyped-def]
    """Leaves the path as it would have been, and runs the sitecustomize that this one hides."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    _alive = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nobody holds
    try:
        _switch_on(os.path.dirname(os.path.dirname(here)))  # first, as a .pth file would
    finally:
        __import__("sitecustomize")  # if there is none, `site` says nothing


if __name__ == "sitecustomize":
    _step_aside()
