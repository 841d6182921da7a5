"""A top level that opens a file with "w" would empty it again in each worker."""

from __future__ import annotations

import builtins
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_spared: list[_Spared] = []


def _owners_of_open() -> list[Any]:
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)  # 3.10 keeps `io.open` there
    return [builtins, io, accessor] if accessor else [builtins, io]


class Watch:
    """Stands in for `open` while a worker imports the script. Unlike a function, no class binds it."""

    def __init__(self, origin: int, *, repair: bool) -> None:
        self._origin, self._repair, self._open, self._active = origin, repair, builtins.open, False

    def __enter__(self) -> None:
        self._active = True
        for owner in _owners_of_open():
            owner.open = self

    def __exit__(self, *exc_info: object) -> None:
        self._active = False
        for owner in _owners_of_open():
            if owner.open is self:
                owner.open = self._open

    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not (self._active and "w" in mode and self._would_destroy(file)):
            return self._open(file, mode, *args, **kwargs)
        from spawnsafe.script.notices import warn_of

        reason = "each worker runs the top level again, which empties this file"
        warn_of(
            f"open({os.path.basename(os.fsdecode(file))!r}, {mode!r})",
            "overwritten file",
            "file",
            reason,
            "open it under the main guard",
            self._repair,
        )
        if not self._repair:
            return self._open(file, mode, *args, **kwargs)
        _spared.append(_Spared(file))
        options = dict(zip(("buffering", "encoding", "errors", "newline"), args, strict=False)) | kwargs
        if "b" in mode:
            return _spared[-1]
        text = {name: options.get(name) for name in ("encoding", "errors", "newline")}
        return io.TextIOWrapper(_spared[-1], **text, write_through=True)  # type: ignore[arg-type]

    def _would_destroy(self, file: Any) -> bool:
        """Whether a module of the user's is being imported, and this run has written the file."""
        if isinstance(file, int) or not os.path.isfile(file):
            return False
        from spawnsafe.program.ownership import frames, is_users_file

        importing = next(
            (each for each in frames(sys._getframe()) if each.f_code.co_name == "<module>"), None
        )
        if importing is None or not is_users_file(importing.f_code.co_filename):
            return False
        import psutil

        try:
            return os.path.getmtime(file) >= psutil.Process(self._origin).create_time() - 2
        except psutil.Error:
            return True


class _Spared(io.FileIO):
    """Takes the top level's writes, which the parent has already made. Later ones go to the parent's file."""

    def __init__(self, path: Any) -> None:
        import tempfile

        with tempfile.TemporaryFile() as scratch:
            super().__init__(os.dup(scratch.fileno()), "r+")
        found = os.stat(path)
        self.name, self.identity, self.orphaned = os.fspath(path), (found.st_dev, found.st_ino), False

    def write(self, data: Any) -> int:
        if self.orphaned:
            from spawnsafe.report.errors import TransferError

            raise TransferError(
                f"spawnsafe: a worker cannot write to {self.name!r}: the top level opens it for overwriting,"
                " and the parent's handle was not found. Open it under the main guard, or for appending."
            )
        return super().write(data)


def parents_files() -> dict[tuple[int, int], int]:
    """The descriptors of files that are open for writing in the project's globals or its log handlers."""
    from spawnsafe.script import project

    held = [value for namespace in project.modules().values() for value in namespace.values()]
    if "logging" in sys.modules:
        held += [getattr(reference(), "stream", None) for reference in sys.modules["logging"]._handlerList]
    files = {}
    for file in held:
        if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.FileIO, _Spared) and not file.closed:
            if file.writable() and isinstance(getattr(file, "name", None), str) and os.path.isfile(file.name):
                file.flush()
                found = os.fstat(file.fileno())
                files[found.st_dev, found.st_ino] = file.fileno()
    return files


def connect(descriptors: dict[tuple[int, int], int]) -> None:
    """Once the import is over, each spared file shares the parent's offset, as it would after a fork."""
    for file in _spared:
        if not file.closed and file.identity in descriptors:
            os.dup2(descriptors[file.identity], file.fileno(), inheritable=False)
        else:
            file.orphaned = True
    _spared.clear()
    for fd in descriptors.values():
        os.close(fd)
