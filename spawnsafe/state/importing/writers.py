"""Has libraries that open their files in compiled code raise audit events, as `open` does."""

from __future__ import annotations

import os
import sys
from functools import update_wrapper, wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

EDITS = "spawnsafe.edits"  # the event for a file that is opened to be changed in place
# Each overwrites the first path that it is given. A class whose name ends in `File` is given a mode next.
WRITERS = {
    "cv2": "imwrite imwritemulti VideoWriter.__init__",
    "h5py._hl.files": "File.__init__",
    "polars.dataframe.frame": "DataFrame.write_csv DataFrame.write_json DataFrame.write_ipc_stream",
    "polars.lazyframe.frame": "LazyFrame.sink_csv LazyFrame.sink_ipc LazyFrame.sink_ndjson"
    " LazyFrame.sink_parquet",
    "pyarrow.csv": "write_csv",
    "pyarrow.feather": "write_feather",
    "pyarrow.parquet.core": "ParquetWriter.__init__",
    "safetensors": "serialize_file",
    "soundfile": "SoundFile.__init__",
    "tables.file": "File.__init__",
    "torch.serialization": "_open_zipfile_writer_file.__init__",
}


def _announce(args: tuple, kwargs: dict, *, has_mode: bool = False) -> None:
    path = next((each for each in (*args, *kwargs.values()) if isinstance(each, (str, os.PathLike))), None)
    mode = kwargs.get("mode", args[2] if len(args) > 2 else "r") if has_mode else "w"
    if path is None or type(mode) is not str:
        return
    if mode.startswith("w"):
        sys.audit("open", path, "w", os.O_WRONLY | os.O_TRUNC)
    elif mode in ("a", "r+"):
        sys.audit(EDITS, path)


class _Function:
    """Like a compiled function, it is pickled by name, and does not become a method in a class."""

    def __init__(self, original: Any) -> None:
        update_wrapper(self, original)

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        _announce(args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self: Any) -> Any:
        return self.__name__


def _method(original: Any, *, has_mode: bool) -> Any:
    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        _announce(args, kwargs, has_mode=has_mode)
        return original(*args, **kwargs)

    return method


def announce_writes(module: ModuleType) -> None:
    """A name that this version of the library lacks is passed over."""
    for class_name, _, name in (each.rpartition(".") for each in WRITERS[module.__name__].split()):
        owner = getattr(module, class_name, None) if class_name else module
        if (original := getattr(owner, name, None)) is None or owner is None:
            continue
        is_bound, has_mode = hasattr(type(original), "__get__"), class_name.endswith("File")
        setattr(
            owner, name, ours := _method(original, has_mode=has_mode) if is_bound else _Function(original)
        )
        home = sys.modules.get(getattr(original, "__module__", ""))  # where pickle looks for it
        if getattr(home, name, None) is original:
            setattr(home, name, ours)
