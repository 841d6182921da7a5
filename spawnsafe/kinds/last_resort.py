"""What no kind covers: dill's reducer if it has one, and otherwise the default for the unknown."""

from __future__ import annotations

import copyreg
import pickle
import sys

from spawnsafe.kinds.kind import PER_PROCESS, Kind, SendContext, Unmovable
from spawnsafe.program.ownership import class_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction


def _import_dill() -> Any:
    """Imports dill, and takes back what that teaches pickle's own tables about locks and files."""
    tables: list[Any] = [pickle._Pickler.dispatch, copyreg.dispatch_table]
    before = [dict(table) for table in tables]
    try:
        import dill
    except ImportError:
        return None
    for table, entries in zip(tables, before, strict=True):
        table.update(entries)
        for added in table.keys() - entries.keys():
            del table[added]
    return dill


class _Recipe(Exception):
    """Takes dill's recipe for one object. The ingredients then pass through our own kinds."""


def _ask_dill(obj: object, context: SendContext) -> Reduction:
    dill = sys.modules.get("dill") or _import_dill()
    save = dill and dill.Pickler.dispatch.get(type(obj))
    if (
        not save
        or "file" in save.__name__
        or "lock" in save.__name__
        or "capsule" in class_name(type(obj)).lower()
    ):
        raise Unmovable

    class Listener(dill.Pickler):  # type: ignore[name-defined]
        def save_reduce(self, *recipe: object, obj: object = None, **named: object) -> None:
            raise _Recipe(*recipe) if not named else Unmovable

    from io import BytesIO

    try:
        save(Listener(BytesIO()), obj)
    except _Recipe as recipe:
        return recipe.args
    except Exception:
        raise Unmovable from None
    raise Unmovable


UNKNOWN = Kind(
    "unknown",
    "builtins.super",  # which would otherwise answer with its instance's __reduce_ex__
    why="it holds state that pickle cannot read, usually in compiled code",
    fix="create it in the worker, or teach spawnsafe with spawnsafe.register(type, reducer)",
    edit=PER_PROCESS,
    carry=_ask_dill,
    traits="subclass",
)

KINDS = [UNKNOWN]
