"""A user's tests, for `pytest --spawnsafe=fix`."""

import getpass
import mimetypes
import multiprocessing
import os


def in_worker(function):
    with multiprocessing.Pool(1) as pool:
        return pool.apply(function)


def user():
    return getpass.getuser()


def kind():
    return mimetypes.suffix_map.get(".shard")


def region():
    return os.environ.get("SHOP_REGION")


def test_setattr(monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "patched")
    assert in_worker(user) == "patched"


def test_setitem(monkeypatch):
    monkeypatch.setitem(mimetypes.suffix_map, ".shard", ".tar")
    assert in_worker(kind) == ".tar"


def test_setenv(monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "north")
    assert in_worker(region) == "north"


def test_they_are_undone():
    assert in_worker(user) != "patched"
