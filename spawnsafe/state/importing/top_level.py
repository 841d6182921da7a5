"""Keeps a worker's import of the program from destroying again what the parent's import has.

Python's audit events tell of each harmful step before it is taken. Explain mode warns. Fix mode leaves
the statement out and goes on with the next: the names that it would have set come from the parent. It does
the same with a statement that fails because the parent has run it first.
"""

from __future__ import annotations

import errno
import os
import sys
import threading

from spawnsafe.program.ownership import is_installed_file, is_standard_file, is_users_file
from spawnsafe.state.importing.writers import EDITS
from spawnsafe.system import audit, settings
from spawnsafe.system.diversions import Diversions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

_DESTRUCTIVE_COMMAND = (
    r"(?i)(^|[\s;&|/])(rm|rmdir|rd|del|mv|cp|rsync|truncate|dropdb)\s|\b(drop\s+table|delete\s+from)\b"
)
_MOST_COPIED = 1 << 24  # bytes of a file that the top level edits in place
_SQL_DELETE, _SQL_DENY, _SQL_IGNORE = 9, 1, 2
_SQL_WRITES = (1, 2, 7, 8, 10, 11, 16, 17, 18, 23, 26)  # creating, dropping, inserting, updating, altering


class Harmful(BaseException):
    """Ends a top-level statement, or a thread of its. Like SystemExit, it passes `except Exception`."""


class _Unsafe(BaseException):
    """A module has to be run statement by statement."""


def _is_destructive_sql(text: object) -> bool:
    return type(text) is str and text.lstrip()[:11].upper().startswith(("DROP ", "TRUNCATE ", "DELETE FROM"))


def _is_for_coming_second(error: BaseException, is_parents: Callable[[], bool]) -> bool:
    """Whether the parent has taken the name, the port, the lock or the input, or has removed the file."""
    is_in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
    is_taken = is_in_use or isinstance(error, (FileExistsError, BlockingIOError))
    return is_taken or (isinstance(error, (FileNotFoundError, EOFError)) and is_parents())


class TopLevel:
    def __init__(self, *, fix: bool) -> None:
        self._has_left_out = self._is_starting = False
        self._fix = fix
        self._created: set[str] = set()  # by this import, and so this worker's to change
        self._extras: dict[str, tuple[str, int]] = {}  # the outermost of the program's own, with the line
        self._running: list[dict] = []
        self._other_threads: set[threading.Thread] = set()  # which the import has not started
        self._diversions = Diversions()
        self._undo: list[Callable[[], object]] = []
        self._database: Any = None
        self._events: dict[str, Any] = {
            "exec": self._on_exec,
            "open": self._on_open,
            EDITS: lambda path: self._refuse("may change", path) if fix else None,
            "os.chmod": self._on_chmod,
            "mmap.__new__": lambda fd, *rest: self._diversions.end(fd),  # it must map the real file
            "os.mkdir": lambda path, mode, folder: self._is_parents(path, folder, creates=True),
            "os.remove": lambda path, folder: self._refuse("deletes", path, folder),
            "os.rmdir": lambda path, folder: self._refuse("deletes", path, folder),
            "os.rename": self._on_rename,
            "os.truncate": lambda path, length: self._refuse("empties", path),
            "shutil.rmtree": lambda path, *folder: self._refuse("deletes", path, *folder),
            "os.system": self._on_command,
            "subprocess.Popen": lambda program, command, *rest: self._on_command(command),
            "sqlite3.connect": lambda path: setattr(self, "_database", path),
            "sqlite3.connect/handle": self._on_connection,
        }

    def run(
        self,
        execute: Callable[[], object],
        names: dict,
        retry: Callable[[], bool],
        is_parents: Callable[[], bool],
    ) -> None:
        """Runs a module's top level. If a statement fails, `retry` may prepare for another try of it.

        `is_parents` says whether the parent is known to have got through it.
        """
        if not self._running:
            self._other_threads = set(threading.enumerate())
        self._running.append(names)
        self._is_starting = self._fix
        audit.listen(self._events)
        try:
            execute()
        except _Unsafe as unsafe:
            self._run_from(unsafe.args[0], names, 0, again=True)
        except (Harmful, Exception) as error:
            entry = error.__traceback__
            while entry and entry.tb_frame.f_globals is not names:
                entry = entry.tb_next
            if entry and self._fix and settings.inherit and _is_for_coming_second(error, is_parents):
                self._leave_out(error, (entry.tb_frame.f_code.co_filename, entry.tb_lineno))
            again = self._fix and not self._has_left_out and retry()
            if entry is None or not (self._has_left_out or again):
                raise
            self._run_from(entry.tb_frame.f_code, names, entry.tb_lineno, again=again)
        finally:
            self._running.pop()
            if not self._running:
                self._has_left_out = False
                audit.ignore(self._events)
                self._diversions.end_all()
                while self._undo:
                    self._undo.pop()()

    def _leave_out(self, error: BaseException, place: tuple[str, int]) -> None:
        self._warn("a statement", f"raises {type(error).__name__} the second time", place)
        self._has_left_out = True

    def _run_from(self, module: CodeType, names: dict, line: int, *, again: bool) -> None:
        """Runs the statements after this line one by one; with `again`, also the one that holds it."""
        from spawnsafe.program.syntax import statements_from
        from spawnsafe.report.errors import TransferError

        if not (statements := statements_from(module, names, line)):
            raise TransferError("spawnsafe: a worker would repeat a harmful step of the top level") from None
        for statement, first_line, arguments in statements[0 if again else 1 :]:
            try:
                if any(map(_is_destructive_sql, arguments)):
                    self._stop(
                        "a statement", "drops a table or deletes rows", (module.co_filename, first_line)
                    )
                exec(statement, names)
            except (Harmful, Exception):
                # It ran in the parent, so here it fails for want of a statement that was left out.
                if not self._has_left_out:
                    raise

    def _on_exec(self, code: CodeType) -> None:
        """A database server raises no event, so here the SQL in the top level's own calls has to tell."""
        is_module, self._is_starting = self._is_starting, False
        if is_module and any(map(_is_destructive_sql, code.co_consts)):
            raise _Unsafe(code)

    def is_own(self, path: Any) -> bool:
        """Whether this import has created the path, or a folder above it."""
        path = os.path.abspath(os.fsdecode(path)) + os.sep
        return any(path.startswith(each + os.sep) for each in self._created)

    def caller(self) -> FrameType | None:
        """The nearest frame outside the standard library, if it runs for the top level of the program."""
        frame, nearest = sys._getframe(1), None
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if nearest is None and not is_standard_file(frame.f_code.co_filename):
                nearest = frame
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename != "<string>":
                is_watched = any(frame.f_globals is names for names in self._running)
                if is_watched or (not self._fix and is_users_file(frame.f_code.co_filename)):
                    return nearest
            frame = frame.f_back  # type: ignore[assignment]
        is_its_thread = not frame and self._running and threading.current_thread() not in self._other_threads
        return nearest if is_its_thread and nearest and is_users_file(nearest.f_code.co_filename) else None

    def _is_parents(self, path: Any, folder: int | None = None, *, creates: bool = False) -> bool:
        if isinstance(path, int) or folder not in (None, -1) or (caller := self.caller()) is None:
            return False
        if not os.path.lexists(path):
            if creates:
                self._note_created(os.path.abspath(os.fsdecode(path)), caller)
            return False
        is_lock = (
            is_installed_file(caller.f_code.co_filename)
            and os.path.isfile(path)
            and not os.path.getsize(path)
        )
        is_data = os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)  # a broken link too
        return is_data and not is_lock and not self.is_own(path)

    def _note_created(self, path: str, caller: FrameType) -> None:
        is_temporary = os.path.dirname(path) == getattr(sys.modules.get("tempfile"), "tempdir", None)
        is_meant = is_temporary or str(os.getpid()) in os.path.basename(path)  # to be one for each process
        if is_users_file(caller.f_code.co_filename) and not (is_meant or self.is_own(path)):
            self._extras[path] = caller.f_code.co_filename, caller.f_lineno
        self._created.add(path)

    def warn_of_extras(self) -> None:
        """They are not removed, as another run that draws the same name, such as the time, may use them."""
        extras, self._extras = self._extras, {}
        for path in filter(os.path.lexists, extras):
            what = "folder" if os.path.isdir(path) else "file"
            _warn(f"a new {what}", "extra file", "makes one more of them", extras[path], repaired=False)

    def _refuse(self, verb: str, path: Any, folder: int | None = None) -> None:
        if self._is_parents(path, folder):
            self._stop(_shown(path), f"{verb} it")

    def _stop(self, what: str, harm: str, place: tuple[str, int] | None = None) -> None:
        self._warn(what, harm, place)
        if self._fix:
            self._has_left_out = True
            raise Harmful("spawnsafe: a worker does not repeat this step of the top level")

    def _warn(self, what: str, harm: str, place: tuple[str, int] | None = None) -> None:
        _warn(what, "overwritten file", harm, place, repaired=self._fix)

    def _on_open(self, path: Any, mode: str | None, flags: int) -> None:
        if (
            flags & (os.O_WRONLY | os.O_RDWR)
            and self._is_parents(path, creates=True)
            and os.path.isfile(path)
        ):
            if flags & os.O_TRUNC:
                self._refuse("empties", path)
            elif self._fix and (flags & os.O_APPEND or self._is_edited_in_place(path)):
                os.close(fd := os.open(os.devnull, os.O_RDONLY))  # the number that the file is about to get
                _after_call(lambda: self._diversions.begin(fd, path, is_copied=not flags & os.O_APPEND))

    def _is_edited_in_place(self, path: Any) -> bool:
        """Only by the program itself, as a library that opens a file so may well be about to lock it."""
        is_programs = (caller := self.caller()) is not None and is_users_file(caller.f_code.co_filename)
        return is_programs and os.path.getsize(path) <= _MOST_COPIED

    def _on_chmod(self, path: Any, mode: int, folder: int) -> None:
        is_parents = self._is_parents(path, folder) and os.path.exists(path) and os.name == "posix"
        if is_parents and (os.stat(path).st_mode ^ mode) & 0o7777:
            self._stop(_shown(path), "changes its permissions back")

    def _on_rename(self, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        self._refuse("moves", source, source_folder)
        if self._is_parents(target, target_folder, creates=True):
            self._refuse("replaces", target)

    def _on_command(self, command: Any) -> None:
        import re

        words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
        text = re.sub(r"\d?>+\s*(&\d|/dev/null|nul\b)", "", " ".join(map(os.fsdecode, words)))
        is_shell = len(words) == 1 or "-c" in words
        if (
            re.search(_DESTRUCTIVE_COMMAND, text) or (is_shell and re.search(r"\s>", text))
        ) and self.caller():
            self._stop("a command", "runs it, and it deletes or overwrites something")

    def _on_connection(self, connection: Any) -> None:
        path = os.fsdecode(self._database).removeprefix("file:").partition("?")[0]
        if not self._is_parents(path, creates=True):
            return

        def authorize(action: int, table: str | None, _: object, database: str | None, *rest: object) -> int:
            is_change = action in (_SQL_DELETE, *_SQL_WRITES) and "temp" not in (database, table)
            if not (is_change and self.caller()):
                return 0
            if action == _SQL_DELETE:
                self._warn(_shown(path), "drops a table or deletes rows in it")
            if not self._fix:
                return 0
            # SQLite can pass over any change but that of a DELETE statement.
            is_denied = action == _SQL_DELETE and not str(table).startswith("sqlite_")
            self._has_left_out |= is_denied
            return _SQL_DENY if is_denied else _SQL_IGNORE

        import weakref

        # SQLite does not tell which authorizer is set, but a connection lets go of one that is replaced.
        ours = weakref.ref(authorize)

        def release() -> None:
            if ours() is None:
                return
            try:  # it also makes SQLite prepare each statement afresh
                connection.set_authorizer(None if sys.version_info >= (3, 11) else lambda *args: 0)
            except connection.ProgrammingError:
                return  # it is closed

        self._undo.append(release)
        _after_call(lambda: connection.set_authorizer(authorize) or True)


def _warn(what: str, kind: str, harm: str, place: tuple[str, int] | None, *, repaired: bool) -> None:
    from spawnsafe.report.outcomes import CARRIED, LEFT_BEHIND
    from spawnsafe.state.decisions.findings import warn_here

    reason = f"each worker runs the top level again, which {harm}"
    outcome = LEFT_BEHIND if kind == "extra file" else CARRIED
    warn_here(what, kind, "file", reason, "do that under the main guard", repaired, place, outcome)


def _shown(path: Any) -> str:
    from spawnsafe.report.literals import HIDDEN, key_text

    return key_text(os.path.basename(os.fsdecode(path))).replace(HIDDEN, "a file")


def _after_call(step: Callable[[], object]) -> None:
    """An audit event comes before its call. This takes a step after it, once that step returns true."""
    earlier, tries = sys.getprofile(), iter(range(100))

    def profile(frame: FrameType, event: str, arg: object) -> None:
        if next(tries, None) is None or step():
            sys.setprofile(earlier) if earlier is None or callable(earlier) else earlier.enable()

    sys.setprofile(profile)
