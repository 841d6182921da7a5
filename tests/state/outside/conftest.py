import pytest

DEPOT = """
LIMIT = 1
TABLE = {"a": 1}
_is_started = False
calls = []
def fetch():
    open("real-call", "w").close()
    return "real"
def start():
    global _is_started
    _is_started = True
    calls.append("start")
class Client:
    def get(self):
        return "real"
"""


@pytest.fixture
def depot(run):
    """An installed package for a program to patch. Its `fetch` leaves a file behind."""
    run.library("depot", DEPOT)


@pytest.fixture(scope="module")
def shared():
    """Keeps the outcome of a slow run for the other tests of the module."""
    return {}
