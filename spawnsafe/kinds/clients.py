"""Databases, network clients and inference engines."""

from __future__ import annotations

import os

from spawnsafe.kinds import files
from spawnsafe.kinds.kind import PER_PROCESS, Kind, SendContext, Unmovable, fails_alone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction


def _carry_hdf5(node: Any, context: SendContext) -> Reduction:
    if not node.id.valid:
        raise Unmovable("its file is closed")
    file = node.file
    if file.mode != "r":
        raise Unmovable("its file is open for writing, and HDF5 allows one writer")
    if file.driver not in ("sec2", "windows") or node.name is None:
        raise Unmovable("it was opened with a driver whose settings cannot be read back")
    fd = None if os.name == "nt" else file.id.get_vfd_handle()
    name = None if type(node) is type(file) else node.name
    return _reopen_hdf5, (files.identify(file.filename, fd), _hdf5_options(file), name)


def _hdf5_options(file: Any) -> dict:
    from h5py import h5p

    access = file.id.get_access_plist()
    options = dict(zip(("rdcc_nslots", "rdcc_nbytes", "rdcc_w0"), access.get_cache()[1:], strict=True))
    if hasattr(access, "get_file_locking"):  # older HDF5 libraries have no such option
        locks, only_where_possible = access.get_file_locking()
        if (locks, only_where_possible) != h5p.create(h5p.FILE_ACCESS).get_file_locking():
            options["locking"] = "best-effort" if locks and only_where_possible else bool(locks)
    return options | {"swmr": file.swmr_mode}


def _reopen_hdf5(identity: files.Identity, options: dict, name: str | None) -> Any:
    import h5py

    file = h5py.File(files.verify(identity), "r", **options)
    return file if name is None else file[name]


def _resource(name: str, types: str, why: str, **rest: Any) -> Kind:
    return Kind(name, types, why=why, fix="create it in the worker", edit=PER_PROCESS, **rest)


KINDS = [
    _resource(
        "HDF5 file",
        "h5py._hl.files.File h5py._hl.group.Group h5py._hl.dataset.Dataset",
        "an open HDF5 file belongs to the process that opened it",
        carry=_carry_hdf5,
        parts=lambda node: (),
        traits="reopens",
    ),
    _resource(
        "database connection",
        "sqlite3.Connection sqlite3.Cursor psycopg2.extensions.connection psycopg.Connection"
        " pymysql.connections.Connection duckdb.duckdb.DuckDBPyConnection _duckdb.DuckDBPyConnection",
        "its transaction and settings live in this process, and cannot be read back",
        when=fails_alone,
    ),
    _resource(
        "TLS state",
        "ssl.SSLSocket ssl.SSLObject _ssl._SSLContext",
        "its keys and settings live in this process's OpenSSL, and cannot be read back",
    ),
    _resource(
        "client",
        "botocore.client.BaseClient boto3.resources.base.ServiceResource boto3.session.Session"
        " sqlalchemy.engine.base.Engine sqlalchemy.engine.base.Connection sqlalchemy.orm.session.Session"
        " redis.client.Redis pymongo.mongo_client.MongoClient pymongo.synchronous.mongo_client.MongoClient"
        " httpx.Client httpx.AsyncClient aiohttp.client.ClientSession urllib3.poolmanager.PoolManager"
        " grpc._channel.Channel google.cloud.client.Client openai.OpenAI zmq.sugar.socket.Socket",
        "it owns connections and TLS state, and each process needs its own",
        when=fails_alone,
    ),
    _resource(
        "inference engine",
        "onnxruntime.capi.onnxruntime_inference_collection.Session"
        " tensorflow.python.client.session.BaseSession torch.jit._script.RecursiveScriptModule",
        "its graph lives in compiled code, and each process needs its own",
        when=fails_alone,
    ),
]
