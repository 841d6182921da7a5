"""LMDB's environments, databases and transactions, which a worker opens again for reading."""

from __future__ import annotations

import functools
import gc
import os
import sys
from contextlib import suppress
from itertools import chain, islice

from spawnsafe.kinds import files
from spawnsafe.kinds.kind import PER_PROCESS, Kind, SendContext, Unmovable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

_MOST_NAMES = 10_000
_environments: dict[object, Any] = {}


def _carry_environment(environment: Any, context: SendContext) -> Reduction:
    if not environment.flags()["readonly"]:
        raise Unmovable("it is open for writing")
    return _reopen, _how_to_read(environment)


def _how_to_read(environment: Any) -> tuple[files.Identity, dict]:
    flags, info = environment.flags(), environment.info()
    options = {name: flags[name] for name in ("subdir", "lock", "readahead", "meminit")}
    # max_dbs cannot be read back, but it is only a ceiling.
    options |= {"max_readers": info["max_readers"], "map_size": info["map_size"], "max_dbs": 128}
    return files.identify(environment.path()), options


def _reopen(identity: files.Identity, options: dict) -> Any:
    """Opens the environment, or returns the one that the worker's import has: LMDB forbids a second."""
    import lmdb

    try:
        _environments[identity].flags()
    except (KeyError, lmdb.Error):
        path = files.verify(identity)
        own = next((each for each in _open_environments() if _is_at(each, path)), None)
        _environments[identity] = own or lmdb.open(path, create=False, readonly=True, **options)
    return _environments[identity]


def _is_at(environment: Any, path: str) -> bool:
    try:
        return os.path.samefile(environment.path(), path)
    except (sys.modules["lmdb"].Error, OSError):
        return False


def _open_environments() -> Iterator[Any]:
    """The collector knows only what holds them, or holds one of their transactions."""
    lmdb = sys.modules["lmdb"]
    held = gc.get_referents(*gc.get_objects())
    held += gc.get_referents(
        *(each for each in held if type(each) in (dict, tuple) and not gc.is_tracked(each))
    )
    for each in held:
        if type(each) is lmdb.Environment:
            yield each
        elif type(each) is lmdb.Transaction:
            with suppress(lmdb.Error, Unmovable, OSError):
                yield _fields_of(each)[0]


def _words_of(obj: object) -> list[int]:
    """A compiled object's fields. lmdb has no attributes for what belongs to what."""
    import ctypes

    count = type(obj).__basicsize__ // ctypes.sizeof(ctypes.c_size_t)
    return list((ctypes.c_size_t * count).from_address(id(obj)))


@functools.cache
def _field_numbers() -> tuple[int, int]:
    """Where a transaction keeps its environment and its database, as one made for the purpose shows."""
    import tempfile

    chosen = tempfile.tempdir
    with tempfile.TemporaryDirectory() as folder, sys.modules["lmdb"].open(folder, lock=False) as environment:
        with environment.begin(db=(database := environment.open_db())) as transaction:
            words = _words_of(transaction)
    tempfile.tempdir = chosen  # the program may still set TMPDIR
    try:
        return (first := words.index(id(environment))), words.index(id(database), first)
    except ValueError:
        raise Unmovable("this version of lmdb does not tell which environment it belongs to") from None


def _fields_of(transaction: Any) -> list[Any]:
    """Its environment and its database."""
    import ctypes

    transaction.id()  # one that has ended raises, and may have let go of them
    return [ctypes.cast(_words_of(transaction)[each], ctypes.py_object).value for each in _field_numbers()]


def _name_of(database: Any, environment: Any) -> bytes | None:
    """The name that opens a handle with the same number. The main database has none, and lists the others."""

    def number_of(handle: object) -> list[int]:
        return (words := _words_of(handle))[words.index(id(environment)) :]

    with environment.begin() as transaction:
        names = (key.rstrip(b"\0") for key in transaction.cursor().iternext(values=False))
        for name in chain([None], islice(names, _MOST_NAMES)):
            with suppress(sys.modules["lmdb"].Error, ValueError):
                if number_of(environment.open_db(name, transaction, create=False)) == number_of(database):
                    return name
    raise Unmovable("the name of its database cannot be found")


def _carry_database(database: Any, context: SendContext) -> Reduction:
    if _open_environments not in context.shared:
        context.shared[_open_environments] = list(_open_environments())
    for environment in context.shared[_open_environments]:
        if id(environment) in _words_of(database):
            return _open_database, (*_how_to_read(environment), _name_of(database, environment))
    raise Unmovable("its environment is closed")


def _open_database(identity: files.Identity, options: dict, name: bytes | None) -> Any:
    return _reopen(identity, options).open_db(name, create=False)


def _carry_transaction(transaction: Any, context: SendContext) -> Reduction:
    """A new one is the same if it sees the same state of the database."""
    environment, database = _fields_of(transaction)
    if transaction.id() != environment.info()["last_txnid"]:
        raise Unmovable("it writes, or sees an earlier state of the database than a new one would")
    with transaction.cursor() as cursor:
        gives_buffers = type(cursor.key()) is memoryview
    name = _name_of(database, environment)
    return _begin, (*_how_to_read(environment), name, transaction.id(), gives_buffers)


def _begin(identity: files.Identity, options: dict, name: bytes | None, state: int, buffers: bool) -> Any:
    transaction = _reopen(identity, options).begin(_open_database(identity, options, name), buffers=buffers)
    if transaction.id() != state:
        raise Unmovable("the database has been written since the transaction began")
    return transaction


def _kind(name: str, cls: str, carry: Callable[[Any, SendContext], Reduction]) -> Kind:
    """The compiled classes say that they are built in, as other packages' of the same name may."""

    def carry_if_open(obj: Any, context: SendContext) -> Reduction:
        try:
            return carry(obj, context)
        except (sys.modules["lmdb"].Error, OSError):
            raise Unmovable("it is closed, or its environment cannot be read now") from None

    return Kind(
        name,
        f"builtins.{cls} lmdb.{cls} lmdb.cpython.{cls}" + " lmdb.cffi.Environment" * (cls == "Environment"),
        why="it belongs to the process that opened the environment",
        fix="create it in the worker",
        edit=PER_PROCESS,
        when=lambda obj, context: type(obj) is getattr(sys.modules.get("lmdb"), cls, None),
        carry=carry_if_open,
        parts=lambda obj: (),
        traits="reopens",
    )


KINDS = [
    _kind("LMDB environment", "Environment", _carry_environment),
    _kind("LMDB transaction", "Transaction", _carry_transaction),
    _kind("LMDB database", "_Database", _carry_database),
]
