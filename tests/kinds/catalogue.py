"""One or more culprits of each kind. `make` builds one in a folder, and `use` proves it in a worker."""

import asyncio
import bz2
import collections
import concurrent.futures
import copyreg
import csv
import ctypes
import dataclasses
import enum
import functools
import gzip
import importlib
import io
import json
import logging
import lzma
import mmap
import multiprocessing
import os
import queue
import selectors
import sqlite3
import ssl
import struct
import sys
import tarfile
import tempfile
import threading
import types
import weakref
import zipfile
import zlib

CARRIED, LEFT, REFUSED = "carried", "left behind", "refused"
CULPRITS = {}
SPAWN = multiprocessing.get_context("spawn")
KEPT = []


@dataclasses.dataclass
class Culprit:
    kind: str
    outcome: str
    make: object
    use: object
    expected: object
    needs: str


def culprit(kind, outcome, use=bool, expected=True, needs=None):
    def add(make):
        CULPRITS[make.__name__] = Culprit(kind, outcome, make, use, expected, needs)
        return make

    return add


def written(folder, name, data):
    (folder / name).write_bytes(data)
    return folder / name


class Box:
    def __init__(self, thing):
        self.thing = thing


@culprit("lambda", CARRIED, lambda f: f(2), 5)
def a_lambda(folder):
    offset = 3
    return lambda x: x + offset


@culprit("local function", CARRIED, lambda pair: (pair[0](), pair[0](), pair[1]()), (1, 2, 2))
def closures_sharing_a_cell(folder):
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    def read():
        return count

    return step, read


@culprit("local function", CARRIED, lambda f: f(5), 120)
def recursive_closure(folder):
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    return factorial


MISSING = object()


@culprit("local function", CARRIED, lambda f: f(), "missing")
def function_with_a_sentinel(folder):
    def get(default=MISSING):
        return "missing" if default is MISSING else "given"

    return get


@culprit("local function", CARRIED, lambda f: (f(4), f(4), f.cache_info().hits), (8, 8, 1))
def cached_function(folder):
    @functools.lru_cache(maxsize=2)
    def double(x):
        return 2 * x

    return double


@culprit("local function", CARRIED, lambda f: (f(1), f("a")), ("int", "other"))
def single_dispatch(folder):
    @functools.singledispatch
    def name(value):
        return "other"

    name.register(int, lambda value: "int")
    return name


@culprit(
    "local class",
    CARRIED,
    lambda p: (p.total, isinstance(p, Box), dataclasses.asdict(p)),
    (3, True, {"x": 1, "y": [2]}),
)
def local_dataclass(folder):
    @dataclasses.dataclass
    class Point(Box):
        x: int
        y: list = dataclasses.field(default_factory=list)

        @functools.cached_property
        def total(self):
            return self.x + sum(self.y)

    return Point(1, [2])


@culprit("local class", CARRIED, lambda s: (s.a, hasattr(s, "__dict__")), (1, False))
def local_class_with_slots(folder):
    class Slotted:
        __slots__ = ("a",)

    (instance := Slotted()).a = 1
    return instance


@culprit("local class", CARRIED, lambda member: member is type(member).RED)
def local_enum(folder):
    return enum.Enum("Colour", "RED GREEN").RED


Pair = collections.namedtuple("P", "left right")


@culprit("local class", CARRIED, lambda pair: (type(pair) is Pair, pair.right), (True, 2))
def misnamed_namedtuple(folder):
    return Pair(1, 2)


class Secretive:
    @staticmethod
    def __static():
        return "static"

    def __bound(self):
        return "bound"


if sys.version_info < (3, 15):

    @culprit("private method", CARRIED, lambda f: f(), "static")
    def private_static_method(folder):
        return Secretive._Secretive__static


@culprit("renamed method", CARRIED, lambda f: f(), "bound")
def private_bound_method(folder):
    return Secretive()._Secretive__bound


@culprit("module", CARRIED, lambda module: module is json)
def a_module(folder):
    return json


@culprit("missing definition", CARRIED, lambda f: f(), 7)
def function_loaded_by_path(folder):
    spec = importlib.util.spec_from_file_location(
        "by_path", written(folder, "p.py", b"N = 7\ndef f(): return N")
    )
    sys.modules["by_path"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


@culprit("descriptor", CARRIED, lambda p: p.fget([1]), 1)
def a_property(folder):
    return property(len)


def numbers(first, /, *rest, scale=1, **named):
    yield from (scale * n for n in (first, *rest, *named.values()))


@culprit("generator", CARRIED, list, [2, 4, 6])
def new_generator(folder):
    return numbers(1, 2, scale=2, last=3)


@culprit("generator", CARRIED, list, [10, 11])
def generator_expression(folder):
    base = 10
    return (base + n for n in range(2))


@culprit("generator", LEFT, list)
def started_generator(folder):
    next(generator := numbers(1, 2))
    return generator


@culprit("running code", LEFT)
def a_frame(folder):
    return sys._getframe()


@culprit("lock", CARRIED, lambda lock: lock.acquire(blocking=False))
def held_lock(folder):
    (lock := threading.Lock()).acquire()
    return lock


@culprit("lock", CARRIED, lambda lock: lock.acquire(blocking=False) and lock.acquire(blocking=False))
def reentrant_lock(folder):
    return threading.RLock()


@culprit(
    "condition or semaphore", CARRIED, lambda s: [s.acquire(blocking=False) for _ in "ab"], [True, False]
)
def held_bounded_semaphore(folder):
    (semaphore := threading.BoundedSemaphore(1)).acquire()
    return semaphore


@culprit("condition or semaphore", LEFT)
def signalling_semaphore(folder):
    return threading.Semaphore(0)


@culprit("thread event", LEFT, lambda event: event.is_set())
def thread_event(folder):
    return threading.Event()


@culprit("thread queue", LEFT, lambda q: q.put(1))
def thread_queue(folder):
    return queue.Queue()


class Settings(threading.local):
    def __init__(self, default):
        self.value = default


def in_another_thread(function):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@culprit(
    "thread-local", CARRIED, lambda s: (s.value, in_another_thread(lambda: s.value)), ("mine", "default")
)
def thread_local(folder):
    (settings := Settings("default")).value = "mine"
    return settings


@culprit("thread", LEFT, lambda thread: thread.start())
def a_thread(folder):
    return threading.Thread()


@culprit("pool", LEFT, lambda pool: pool.submit(int))
def thread_pool(folder):
    return concurrent.futures.ThreadPoolExecutor(1)


@culprit("future", CARRIED, lambda future: future.result(), 4)
def finished_future(folder):
    (future := concurrent.futures.Future()).set_result(4)
    return future


@culprit("future", LEFT, lambda future: future.done())
def pending_future(folder):
    return concurrent.futures.Future()


@culprit("event loop", LEFT)
def event_loop(folder):
    (loop := asyncio.new_event_loop()).close()
    return loop


if hasattr(selectors, "PollSelector"):

    @culprit("event loop", LEFT)
    def selector(folder):
        return selectors.DefaultSelector()


if "fork" in multiprocessing.get_all_start_methods():

    @culprit("fork-context lock", REFUSED)
    def fork_context_lock(folder):
        return multiprocessing.get_context("fork").Event()


@culprit("process", LEFT, lambda process: process.join())
def started_process(folder):
    (process := SPAWN.Process(target=int)).start()
    process.join()
    return process


@culprit("standard stream", CARRIED, lambda stream: stream is sys.stderr)
def standard_error(folder):
    return sys.stderr


@culprit("file", CARRIED, lambda file: file.read(), "thé\r\n")
def text_file(folder):
    file = open(written(folder, "t.txt", b"head\r\nth\xe9\r\n"), encoding="latin-1", newline="")
    file.readline()
    return file


@culprit("file", CARRIED, lambda file: file.read(), "b\n")
def text_file_with_universal_newlines(folder):
    (file := open(written(folder, "u.txt", b"a\r\nb\r\n"), encoding="ascii")).readline()
    return file


@culprit("file", CARRIED, lambda file: file.read(2), b"cd")
def binary_file(folder):
    (file := open(written(folder, "b.bin", b"abcdef"), "rb")).read(2)
    return file


@culprit("file", CARRIED, lambda file: (file.write("b\n"), open(file.name).read()), (2, "ab\n"))
def appended_file(folder):
    (file := open(written(folder, "a.log", b""), "a")).write("a")
    return file


@culprit("file", CARRIED, lambda file: (file.write("b\n"), open(file.name).read()), (2, "ab\n"))
def overwritten_file(folder):
    (file := open(folder / "w.txt", "w")).write("a")
    return file


@culprit("file", LEFT, list)
def iterated_text_file(folder):
    next(file := open(written(folder, "i.txt", b"a\nb\n")))
    return file


if sys.platform != "win32":

    @culprit("file", LEFT, lambda file: file.read())
    def replaced_file(folder):
        file = open(written(folder, "r.bin", b"old"), "rb")
        written(folder, "new.bin", b"new").replace(folder / "r.bin")
        return file


for library in (gzip, bz2, lzma):

    def compressed(folder, library=library):
        (
            stream := library.open(written(folder, library.__name__, library.compress(b"one\ntwo\n")))
        ).readline()
        return stream

    compressed.__name__ = f"{library.__name__}_stream"
    culprit("compressed file", CARRIED, lambda stream: stream.read(), b"two\n")(compressed)


@culprit("file", CARRIED, lambda stream: stream.read(), "two\n")
def gzip_text_stream(folder):
    (stream := gzip.open(written(folder, "t.gz", gzip.compress(b"one\ntwo\n")), "rt")).readline()
    return stream


@culprit("archive", CARRIED, lambda archive: archive.read("a"), b"data")
def zip_reader(folder):
    with zipfile.ZipFile(folder / "r.zip", "w") as archive:
        archive.writestr("a", "data")
    return zipfile.ZipFile(folder / "r.zip")


@culprit("archive", LEFT, lambda archive: archive.close())
def zip_writer(folder):
    return zipfile.ZipFile(folder / "w.zip", "w")


@culprit("archive", CARRIED, lambda archive: archive.extractfile("a").read(), b"data")
def tar_reader(folder):
    with tarfile.open(folder / "r.tgz", "w:gz") as archive:
        (member := tarfile.TarInfo("a")).size = 4
        archive.addfile(member, io.BytesIO(b"data"))
    return tarfile.open(folder / "r.tgz")


@culprit("archive", CARRIED, lambda archive: archive["a"].tolist(), [1, 2], needs="numpy")
def npz_reader(folder):
    import numpy

    numpy.savez(folder / "r.npz", a=[1, 2])
    return numpy.load(folder / "r.npz")


@culprit("file reader", LEFT, list)
def csv_reader(folder):
    return csv.reader(["a,b"])


@culprit("file", CARRIED, lambda file: file.closed and file.name.endswith("done.txt") and file.mode == "w")
def closed_file(folder):
    with open(folder / "done.txt", "w") as file:
        return file


@culprit("csv writer", CARRIED, lambda writer: writer.writerow(["a", "b;c"]) == len('a;"b;c"\n'))
def csv_writer(folder):
    return csv.writer(open(folder / "rows.csv", "w"), delimiter=";", lineterminator="\n")


@culprit(
    "temporary file",
    CARRIED,
    lambda file: file.write(b"x") and not file.close() and os.path.getsize(file.name) == 1,
)
def temporary_file(folder):
    return tempfile.NamedTemporaryFile(dir=folder)


@culprit("logger", CARRIED, lambda logger: (logger.name, logger.isEnabledFor(logging.INFO)), ("own", False))
def direct_logger(folder):
    return logging.Logger("own", logging.ERROR)


def log_through(handler):
    handler.handle(logging.makeLogRecord({"msg": "worker"}))
    return open(handler.baseFilename).read().split()


@culprit("log handler", CARRIED, log_through, ["parent", "worker"])
def overwriting_log_handler(folder):
    (handler := logging.FileHandler(folder / "h.log", "w")).handle(logging.makeLogRecord({"msg": "parent"}))
    return handler


@culprit(
    "shared array view",
    CARRIED,
    lambda view: (view.tolist(), view.base is not None),
    ([4, 2], True),
    needs="numpy",
)
def view_of_shared_array(folder):
    import numpy

    return numpy.frombuffer(SPAWN.RawArray("i", [1, 2, 3, 4]), "i")[::-2]


@culprit("tensor in a graph", LEFT, lambda tensor: tensor + 1, needs="torch")
def computed_tensor(folder):
    import torch

    return torch.ones(1, requires_grad=True) * 2


def grow(pair):
    pair[0]["b"] = 2
    return list(pair[1])


@culprit("dict view", CARRIED, grow, [("a", 1), ("b", 2)])
def live_dict_view(folder):
    return (table := {"a": 1}), table.items()


@culprit("dict view", CARRIED, grow, ["a", "b"])
def mapping_proxy(folder):
    return (table := {"a": 1}), types.MappingProxyType(table)


def stays_weak(pair):
    alive = pair[1]() is pair[0]
    del pair[0]
    return alive, pair[0]()


@culprit("weak reference", CARRIED, stays_weak, (True, None))
def reference_into_payload(folder):
    return [box := Box(1), weakref.ref(box)]


@culprit("weak reference", CARRIED, lambda reference: reference().thing, 1)
def reference_out_of_payload(folder):
    KEPT.append(Box(1))
    return weakref.ref(KEPT[-1])


@culprit("weak reference", CARRIED, lambda proxy: proxy.thing, 1)
def weak_proxy(folder):
    KEPT.append(Box(1))
    return weakref.proxy(KEPT[-1])


@culprit("weak reference", CARRIED, lambda table: table["a"].thing, 1)
def weak_dictionary(folder):
    KEPT.append(Box(1))
    return weakref.WeakValueDictionary(a=KEPT[-1])


@culprit("struct", CARRIED, lambda layout: layout.unpack(b"\0\1"), (1,))
def compiled_struct(folder):
    return struct.Struct(">H")


@culprit("memoryview", CARRIED, bytes, b"bc")
def view_of_bytes(folder):
    return memoryview(b"abc")[1:]


@culprit("memory map", LEFT, len)
def memory_map(folder):
    return mmap.mmap(-1, 8)


@culprit("pointer", LEFT, lambda pointer: pointer[0])
def pointer(folder):
    return ctypes.pointer(ctypes.c_int(1))


if sys.platform != "win32":

    @culprit("pointer", CARRIED, lambda library: library.abs(-2), 2)
    def shared_library(folder):
        return ctypes.CDLL(None)

    @culprit("pointer", CARRIED, lambda function: function(b"1.5"), 1.5)
    def foreign_function(folder):
        function = ctypes.CDLL(None).atof
        function.argtypes, function.restype = [ctypes.c_char_p], ctypes.c_double
        return function

    @culprit(
        "pointer",
        CARRIED,
        lambda library: library.strlen(__import__("numpy").array([1, 1, 0], "u1")),
        2,
        needs="numpy",
    )
    def library_for_arrays(folder):
        import numpy

        library = ctypes.CDLL(None)
        library.strlen.argtypes = [numpy.ctypeslib.ndpointer("u1", 1, flags="C")]
        return library


@culprit("pointer", LEFT, lambda callback: callback())
def foreign_callback(folder):
    return ctypes.CFUNCTYPE(ctypes.c_int)(int)


@culprit("HDF5 file", CARRIED, lambda group: group["d"][:].tolist(), [1, 2], needs="h5py")
def hdf5_group(folder):
    import h5py

    with h5py.File(folder / "r.h5", "w") as file:
        file["g/d"] = [1, 2]
    return h5py.File(folder / "r.h5")["g"]


@culprit("LMDB environment", CARRIED, lambda env: env.begin().get(b"k"), b"v", needs="lmdb")
def lmdb_environment(folder):
    import lmdb

    with lmdb.open(str(folder / "db")) as env, env.begin(write=True) as transaction:
        transaction.put(b"k", b"v")
    return lmdb.open(str(folder / "db"), readonly=True, lock=False)


@culprit("database connection", LEFT, lambda connection: connection.execute("select 1"))
def sqlite_connection(folder):
    return sqlite3.connect(":memory:")


@culprit("TLS state", LEFT, lambda context: context.verify_mode)
def tls_context(folder):
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@culprit("client", LEFT, lambda engine: engine.connect(), needs="sqlalchemy")
def sqlalchemy_engine(folder):
    import sqlalchemy

    return sqlalchemy.create_engine("sqlite://")


@culprit("client", LEFT, lambda client: client.meta, needs="boto3")
def boto3_client(folder):
    import boto3

    return boto3.client("s3", region_name="us-east-1", aws_access_key_id="a", aws_secret_access_key="b")


class OutOfStock(OSError):
    def __init__(self, item, count):
        super().__init__(f"{count} {item}")
        self.item = item


@culprit(
    "exception", CARRIED, lambda error: (type(error), str(error), error.item), (OutOfStock, "2 nuts", "nuts")
)
def exception_with_own_arguments(folder):
    return OutOfStock("nuts", 2)


class Forwarder:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


@culprit("forwarding wrapper", CARRIED, lambda wrapper: wrapper.thing, 3)
def forwarding_wrapper(folder):
    return Forwarder(Box(3))


class Faulty:
    def __getstate__(self):
        raise ValueError("damaged")


@culprit("faulty hook", REFUSED)
def faulty_getstate(folder):
    return Faulty()


@culprit("unknown", LEFT, lambda compressor: compressor.flush())
def compressor(folder):
    return zlib.compressobj()


if super not in copyreg.dispatch_table:  # pickle has learnt it in 3.14

    @culprit("unknown", CARRIED, lambda parent: parent.__repr__()[:20], "<kinds.catalogue.Box", needs="dill")
    def super_object(folder):
        return super(Box, Box(1))


def prove(name, box):
    """Runs in the worker."""
    import spawnsafe

    entry = CULPRITS[name]
    try:
        result = entry.use(box.thing)
    except spawnsafe.TransferError as error:
        return LEFT if ".thing" in str(error) else f"no path in: {error}"
    return CARRIED if result == entry.expected else f"wrong result: {result!r}"


def report(name, box, connection):
    connection.send(prove(name, box))
