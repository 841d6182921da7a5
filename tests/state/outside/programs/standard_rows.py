"""Changes the settings of the interpreter and the standard library."""

import builtins
import copy
import copyreg
import csv
import decimal
import gettext
import locale
import logging
import mimetypes
import multiprocessing.util
import os
import socket
import sqlite3
import sys
import tempfile
import time
import types
import warnings
from contextlib import closing, suppress

from observing import attempt, save_what_a_worker_sees


class Ticket:
    pass


class AuditLogger(logging.Logger):
    pass


class Shouting(gettext.NullTranslations):
    def gettext(self, message):
        return message.upper()


def import_fakes():
    return [attempt(lambda: __import__("camera").MODEL), attempt(lambda: __import__("colorsys").__name__)]


def reduce_ticket(ticket):
    return str, ("reduced",)


def make_record(*args, **kwargs):
    record = logging.LogRecord(*args, **kwargs)
    record.job = "job-7"
    return record


def mode_of_a_new_file():
    with open(f"made-by-{os.getpid()}", "w") as file:
        return oct(os.stat(file.name).st_mode & 0o777)


def select(sql, *values):
    with closing(sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_COLNAMES)) as database:
        return database.execute(sql, values).fetchone()[0]


def readers():
    return {
        "decimal: context": lambda: str(decimal.Decimal(2) / 3),
        "warnings: filters": lambda: warnings.warn("old format", stacklevel=1),
        "sys: recursion limit": sys.getrecursionlimit,
        "sys: integer digits": lambda: len(str(10**5000)),
        "sys: fake modules": import_fakes,
        "sys: module aliases": lambda: __import__("backend").__name__,
        "sys: stream encodings": lambda: [sys.stdout.encoding, sys.stdout.errors],
        "gettext: translation": lambda: builtins._("hello"),
        "locale: locale": lambda: locale.getlocale(locale.LC_TIME) != (None, None),
        "time: time zone": lambda: time.localtime(0).tm_gmtoff,
        "os: umask": mode_of_a_new_file,
        "socket: default timeout": socket.getdefaulttimeout,
        "csv: field size limit": lambda: len(next(csv.reader(["x" * 200_000]))[0]),
        "csv: dialects": lambda: next(csv.reader(["a|b"], "pipes")),
        "mimetypes: types": lambda: mimetypes.guess_type("train.shard")[0],
        "sqlite3: adapters": lambda: select("select ?", Ticket()),
        "sqlite3: converters": lambda: select("select 'abc' as 'word [loud]'"),
        "tempfile: temporary folder": lambda: os.path.basename(tempfile.gettempdir()),
        "copyreg: reducers": lambda: copy.copy(Ticket()) == "reduced",
        "logging: disabled levels": lambda: logging.getLogger().isEnabledFor(logging.WARNING),
        "logging: level names": lambda: logging.getLevelName(25),
        "logging: record factory": lambda: logging.makeLogRecord({}).job,
        "logging: class of loggers": lambda: type(logging.getLogger("made.here")).__name__,
        "logging: captured warnings": lambda: warnings.showwarning.__module__,
    }


if __name__ == "__main__":
    decimal.setcontext(decimal.Context(prec=4, rounding=decimal.ROUND_DOWN))
    warnings.filterwarnings("error", "old format")
    sys.setrecursionlimit(4321)
    sys.set_int_max_str_digits(6000)
    sys.modules.update(camera=types.SimpleNamespace(MODEL="stub"), colorsys=None)
    sys.modules["backend"] = sys.modules["observing"]
    sys.stdout.reconfigure(encoding="latin-1", errors="replace")
    Shouting().install()
    for name in ("C.UTF-8", "en_US.UTF-8"):
        with suppress(locale.Error):
            locale.setlocale(locale.LC_TIME, name)
    if os.name == "posix":
        os.environ["TZ"] = "XYZ-3:17"
        time.tzset()
    os.umask(0o026)
    socket.setdefaulttimeout(77)
    csv.field_size_limit(300_000)
    csv.register_dialect("pipes", delimiter="|")
    mimetypes.add_type("application/x-shard", ".shard")
    sqlite3.register_adapter(Ticket, lambda ticket: "ticket")
    sqlite3.register_converter("loud", lambda data: data.decode().upper())
    os.makedirs("scratch", exist_ok=True)
    multiprocessing.util.get_temp_dir()  # for the fork server's socket, whose path must be short
    tempfile.tempdir = os.path.abspath("scratch")
    copyreg.pickle(Ticket, reduce_ticket)
    logging.disable(logging.WARNING)
    logging.addLevelName(25, "NOTICE")
    logging.setLogRecordFactory(make_record)
    logging.setLoggerClass(AuditLogger)
    logging.captureWarnings(True)
    save_what_a_worker_sees(readers)
