"""Open files. Readers and appenders are opened again; nothing is ever created or truncated."""

from __future__ import annotations

import codecs
import gc
import io
import os
import stat
import sys

from spawnsafe.kinds.kind import PER_PROCESS, Kind, SendContext, Unmovable, fails_alone
from spawnsafe.program.ownership import dotted_name, is_users_class, own_attributes
from spawnsafe.system import appending
from spawnsafe.system.handover import Descriptor, written

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

    Identity = tuple[str, int, int]

_STANDARD = ("stdout", "stderr", "stdin", "__stdout__", "__stderr__", "__stdin__")
_NEWLINES = ("", "\n", "\r", "\r\n")
_CSV_OPTIONS = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace".split()
_COMPRESSED = ("gzip.GzipFile", "bz2.BZ2File", "lzma.LZMAFile")


def identify(name: object, fd: int | None = None) -> Identity:
    """The path of an open file, once it is known to lead to that very file."""
    if not isinstance(name, (str, bytes, os.PathLike)):
        raise Unmovable("it has no path by which to open it again")
    path = os.path.abspath(os.fsdecode(name))
    try:
        found = os.stat(path)
        same = fd is None or os.path.samestat(found, os.fstat(fd))
    except OSError:
        same = False
    if not same:
        raise Unmovable("its path no longer leads to the file that is open")
    if fd is not None and not stat.S_ISREG(found.st_mode) and path != os.devnull:
        raise Unmovable("it is a pipe or a device, which cannot be opened again at the same point")
    return path, found.st_dev, found.st_ino


def verify(identity: Identity) -> str:
    if identify(identity[0]) != identity:
        raise Unmovable("its file was replaced before the worker could open it")
    return identity[0]


def _standard_name(stream: object) -> tuple[str, bool] | None:
    for name in _STANDARD:
        candidate = getattr(sys, name)
        if stream is candidate and _is_console(candidate):
            return name, False
        if type(candidate) is io.TextIOWrapper and _is_console(candidate) and stream is candidate.buffer:
            return name, True
    return None


def _is_console(stream: Any) -> bool:
    """Whether it is a real standard stream, and not a file that the program has put in its place."""
    try:
        return type(stream) is not io.TextIOWrapper or type(stream.name) is int or stream.fileno() <= 2
    except (AttributeError, ValueError):
        return True


def _carry_standard(stream: object, context: SendContext) -> Reduction:
    return _standard_stream, _standard_name(stream)


def _standard_stream(name: str, binary: bool) -> Any:
    if name == "stdin":  # multiprocessing replaces it after the load, and closes this one
        return open(os.devnull, "rb" if binary else "r")
    stream = getattr(sys, name)
    return stream.buffer if binary else stream


class _Appender(io.BufferedWriter):
    """A writer that flushes each write, as workers exit or are terminated without flushing."""

    def write(self, data: Any) -> int:
        count = super().write(data)
        self.flush()
        return count


def _carry_closed(stream: Any, context: SendContext) -> Reduction:
    """Its name and mode may still be read. A closed global is as a rule the leftover of a `with`."""
    if context.inheriting or not hasattr(stream, "mode"):
        raise Unmovable("it is closed")
    return _closed, (stream.name, stream.mode, getattr(stream, "encoding", None))


def _closed(name: object, mode: str, encoding: str | None) -> Any:
    with open(os.devnull, mode.replace("x", "w"), encoding=encoding) as file:
        binary: Any = getattr(file, "buffer", file)
        binary.raw.name = name
    return file


def _carry_binary(stream: Any, context: SendContext) -> Reduction:
    if stream.closed:
        return _carry_closed(stream, context)
    raw = getattr(stream, "raw", stream)
    if type(raw) is not io.FileIO:
        raise Unmovable("it reads from something that is not a file")
    if raw.mode not in ("rb", "ab") and context.starting:
        if not context.dry:
            stream.flush()
        return _share, (
            -1 if context.dry else Descriptor(raw.fileno()),
            raw.name,
            raw.readable(),
            raw is not stream,
        )
    if raw.mode not in ("rb", "ab"):
        raise Unmovable(
            "it is open for writing, and can be shared only with a worker as that starts:"
            ' a second handle would overwrite what the first one writes, unless both use mode "a"'
        )
    if raw.mode == "ab" and not context.dry:
        appending.take_turns(raw)
        stream.flush()
    position = stream.tell() if raw.mode == "rb" and raw.seekable() else 0
    return _reopen, (identify(raw.name, raw.fileno()), raw.mode, position, raw is not stream)


def _share(fd: int, name: object, readable: bool, buffered: bool) -> Any:
    """The parent's own open file, so that both write on from one offset."""
    raw = io.FileIO(fd, "r+" if readable else "w")
    raw.name = name
    return raw if not buffered else io.BufferedRandom(raw) if readable else _Appender(raw)


def _reopen(identity: Identity, mode: str, position: int, buffered: bool) -> Any:
    raw = io.FileIO(verify(identity), mode, opener=lambda path, flags: os.open(path, flags & ~os.O_CREAT))
    if mode == "rb":
        raw.seek(position)
    else:
        appending.take_turns(raw)
    return raw if not buffered else io.BufferedReader(raw) if mode == "rb" else _Appender(raw)


def _newline(text: Any) -> str | None:
    """The file's `newline=` argument. It has no attribute, but the wrapper holds it after its codec."""
    held = gc.get_referents(text)
    codec_types = (io.IncrementalNewlineDecoder, codecs.IncrementalDecoder, codecs.IncrementalEncoder)
    last = max(at for at, each in enumerate(held) if isinstance(each, codec_types))
    first, second = held[last + 1 : last + 3]
    if type(first) is not str or first not in _NEWLINES:
        return None
    if type(held[last]) is not io.IncrementalNewlineDecoder:
        return first
    # Universal newlines. What follows the codec is "", or else the text that is decoded but unread.
    if first == "" and type(second) is tuple and text.buffer.tell() and not text.buffer.peek(1):
        raise Unmovable("its newline setting cannot be read back")
    return "" if first == "" else None


def _carry_text(text: Any, context: SendContext) -> Reduction:
    if text.closed:
        return _carry_closed(text, context)
    if text.writable() and not context.dry:
        text.flush()
    if type(text.buffer) is io.BytesIO:
        raise Unmovable("it writes to memory, of which the worker would have only a copy")
    require_movable(text.buffer, context)
    try:
        position = text.tell() if text.readable() and not text.writable() else None
    except OSError:
        raise Unmovable(
            "it was read with next() or a for loop, after which Python hides its position"
        ) from None
    settings = text.encoding, text.errors, _newline(text), text.write_through
    return _wrap_text, (text.buffer, settings, position, own_attributes(text))


def _wrap_text(buffer: Any, settings: tuple, position: int | None, attributes: dict) -> Any:
    if not issubclass(type(buffer), io.IOBase):
        raise Unmovable("its file could not be opened again")
    encoding, errors, newline, write_through = settings
    # Each line is one write: it is not lost when the worker ends, nor mixed with another process's.
    text = io.TextIOWrapper(buffer, encoding, errors, newline, True, write_through)
    vars(text).update(attributes)
    if position is not None:
        text.seek(position)
    elif text.writable():
        written.add(text)
    return text


def require_movable(stream: Any, context: SendContext) -> None:
    """Raises `Unmovable` unless the stream under a wrapper can be carried too."""
    if _standard_name(stream):
        return
    if dotted_name(type(stream)) in _COMPRESSED:
        _carry_compressed(stream, context)
    elif type(stream) is io.TextIOWrapper:
        _carry_text(stream, context)
    elif type(stream) in (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, _Appender):
        _carry_binary(stream, context)
    elif type(stream) is not io.BytesIO:
        raise Unmovable("it wraps a stream that cannot be opened again")


def _carry_compressed(stream: Any, context: SendContext) -> Reduction:
    if stream.closed or stream.writable():
        raise Unmovable("it is closed or being written, and only one process can finish a compressed file")
    attributes = own_attributes(stream)
    file = attributes.get("myfileobj") or (attributes.get("_closefp") and attributes.get("_fp"))
    if not file:
        raise Unmovable("it was opened on another stream, in which its start is not known")
    options = getattr(stream._buffer.raw, "_decomp_args", {}) if "lzma" in dotted_name(type(stream)) else {}
    return _reopen_compressed, (type(stream), identify(file.name, file.fileno()), options, stream.tell())


def _reopen_compressed(cls: Any, identity: Identity, options: dict, position: int) -> Any:
    stream = cls(verify(identity), "rb", **options)
    stream.seek(position)
    return stream


def _carry_archive(archive: Any, context: SendContext) -> Reduction:
    attributes = own_attributes(archive)
    file = attributes.get("fp") or attributes.get("fileobj")
    if archive.mode != "r":
        raise Unmovable("it is being written, and only one process can finish an archive")
    if file is not None:
        require_movable(file, context)
    return archive.__reduce_ex__(context.protocol)


def _carry_npz(archive: Any, context: SendContext) -> Reduction:
    if archive.zip is None or type(archive.zip.fp) is not io.BufferedReader:
        raise Unmovable("it is closed, or was not opened from a path")
    return _reopen_npz, (identify(archive.zip.fp.name, archive.zip.fp.fileno()), archive.allow_pickle)


def _reopen_npz(identity: Identity, allow_pickle: bool) -> Any:
    import numpy

    return numpy.load(verify(identity), allow_pickle=allow_pickle)


def _carry_csv_writer(writer: Any, context: SendContext) -> Reduction:
    write = next((each for each in gc.get_referents(writer) if hasattr(each, "__self__")), None)
    if write is None:
        raise Unmovable("the file that it writes to cannot be found")
    require_movable(write.__self__, context)
    options = {name: getattr(writer.dialect, name) for name in _CSV_OPTIONS}
    return _csv_writer, (write.__self__, options)


def _csv_writer(file: Any, options: dict) -> Any:
    import csv

    return csv.writer(file, **options)


def _carry_temporary(wrapper: Any, context: SendContext) -> Reduction:
    if not (context.starting or wrapper.file.closed):
        raise Unmovable("it is deleted when it is closed, which the sender may do before it is used")
    require_movable(wrapper.file, context)
    return type(wrapper), (wrapper.file, wrapper.name, False)  # the copy does not delete it


def _carry_logger(logger: Any, context: SendContext) -> Reduction:
    return object.__new__, (type(logger),), {**own_attributes(logger), "_cache": {}}


def _carry_handler(handler: Any, context: SendContext) -> Reduction:
    """Sends a log handler with its stream. A later reopening must not empty the file."""
    function, args, state = handler.__reduce_ex__(context.protocol)[:3]
    state = dict(state)
    if "baseFilename" in state:
        state["mode"] = "a"
    stream = state.get("stream")
    if type(stream) is io.TextIOWrapper:
        require_movable(stream, context)
    return function, args, state


def _file_kind(
    name: str, types: str, carry: Any = None, traits: str = "reopens whole", when: Any = None
) -> Kind:
    return Kind(
        name,
        types,
        when=when,
        why="an open file belongs to the process that opened it",
        fix="send the path, and open it in the worker",
        edit=PER_PROCESS,
        carry=carry,
        traits=traits,
    )


KINDS = [
    Kind(
        "standard stream",
        "_io._IOBase",
        when=lambda stream, context: (
            _standard_name(stream)
            and type(stream) is not io.StringIO
            and not (context.inheriting and is_users_class(type(stream)))
        ),
        why="each process has its own sys.stdin, sys.stdout and sys.stderr",
        fix="look up sys.stdout or sys.stderr where it is used, instead of storing it",
        carry=_carry_standard,
        parts=lambda stream: (),
        traits="subclass",
    ),
    _file_kind("file", "_io.TextIOWrapper", _carry_text),
    _file_kind(
        "file",
        f"_io.FileIO _io.BufferedReader _io.BufferedWriter _io.BufferedRandom {dotted_name(_Appender)}",
        _carry_binary,
    ),
    _file_kind("compressed file", " ".join(_COMPRESSED), _carry_compressed),
    _file_kind("archive", "zipfile.ZipFile tarfile.TarFile", _carry_archive, "subclass whole", fails_alone),
    _file_kind("archive", "numpy.lib.npyio.NpzFile numpy.lib._npyio_impl.NpzFile", _carry_npz),
    _file_kind("file reader", "zipfile.ZipExtFile _csv.reader _csv.Reader"),
    _file_kind("csv writer", "_csv.writer _csv.Writer", _carry_csv_writer),
    Kind(
        "temporary file",
        "tempfile._TemporaryFileWrapper",
        why="it is deleted when it is closed, so only one process can own it",
        fix="send its .name, and keep the file open until the worker is done",
        carry=_carry_temporary,
        traits="whole",
    ),
    Kind(
        "logger",
        "logging.Logger",
        when=lambda logger, context: (
            logger is not logger.root and logger.manager.loggerDict.get(logger.name) is not logger
        ),
        why="pickle sends a logger by its name, and one that is made directly cannot be found by it",
        fix="get it from logging.getLogger(name)",
        carry=_carry_logger,
        traits="subclass whole",
    ),
    Kind(
        "log handler",
        "logging.Handler",
        when=fails_alone,
        why="a handler holds a lock and an open stream",
        fix="keep the logger's name, and call logging.getLogger(name) in the worker",
        carry=_carry_handler,
        traits="subclass whole",
    ),
]
