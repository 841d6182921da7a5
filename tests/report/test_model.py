"""A report is plain data."""

import json
import pickle
import threading

import pytest

import spawnsafe


@pytest.fixture
def report():
    return spawnsafe.check([threading.Lock()])


def test_it_pickles(report):
    assert pickle.loads(pickle.dumps(report)) == report


def test_it_converts_to_json(report):
    assert json.loads(json.dumps(report.to_dict()))["findings"][0]["path"] == "obj[0]"


def test_its_repr_is_its_text(report):
    assert repr(report) == str(report) and str(report).startswith("spawnsafe: ")


def test_a_failed_one_raises_on_request(report):
    with pytest.raises(spawnsafe.TransferError, match=r"obj\[0\]"):
        report.raise_if_failed()


def test_a_clean_one_does_not_raise():
    report = spawnsafe.check([1])
    assert report.ok and report.raise_if_failed() is None
