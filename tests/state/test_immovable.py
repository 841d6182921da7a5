"""The worker's own immovable object stands in for the parent's only if nothing shows that they differ."""

import pytest

from .tools import in_both_modes, place, script

LIBRARY = """
    import _ssl
    class Client:
        def __init__(self, url):
            self._settings, self._tls = {"base_url": url}, _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
        def where(self):
            return self._settings["base_url"]
        def add(self, item):
            return self.where()
    class Engine:
        def __init__(self):
            self._compiled = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
        def load_weights(self): pass
    class Session:
        def __init__(self, timeout=5, verify=True):
            self._timeout, self.verify = timeout, verify
            self._tls = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
"""
TOP = """
    from remote import Client, Engine
    CLIENT, BY_NAME, ENGINE = Client("db://test"), {"main": Client("db://test")}, Engine()
"""


@pytest.fixture(autouse=True)
def library(run):
    run.library("remote", LIBRARY)


@pytest.mark.parametrize(
    ("guard", "result"),
    [
        ("CLIENT = Client('db://live')", "CLIENT.where()"),
        ("CLIENT = Client('db://live')", "CLIENT.add(1)"),
        ("BY_NAME['main'] = Client('db://live')", "BY_NAME['main'].where()"),
    ],
)
def test_a_client_that_leads_elsewhere_stops_the_run(run, guard, result):
    outcome = run(script(TOP, guard, result), "--fix").stopped("used a Client")
    assert "db://" not in outcome.out + outcome.err


def test_explain_mode_warns_of_a_client_that_leads_elsewhere(run):
    source = script(TOP, "CLIENT = Client('db://live')", "CLIENT.where()")
    run(source).printed("db://test").said("1. CLIENT ", place(source, "db://live"))


@in_both_modes
def test_a_client_that_leads_to_the_same_place_is_the_workers_own(run, flags):
    run(script(TOP, "CLIENT = Client('db://test')", "CLIENT.where()"), *flags).printed("db://test").quietly()


def test_a_port_that_the_system_chose_is_not_another_place(run):
    top = "from remote import Client\nCLIENT = Client(f'db://local:{40000 + os.getpid() % 9999}')"
    run(script(top, "", "CLIENT.where()[:10]"), "--fix").printed("db://local").quietly()


@in_both_modes
def test_a_change_to_an_opaque_object_is_reported(run, flags):
    source = script(TOP, "ENGINE.load_weights()", "type(ENGINE).__name__")
    run(source, *flags).printed("Engine").said("1. ENGINE ", place(source, "ENGINE.load"))


@pytest.mark.parametrize(
    ("top", "guard", "result"),
    [
        ("import csv\nROWS = csv.reader(['head', 'row'])", "next(ROWS)", "next(ROWS)"),
        ("import mmap\nMAP = mmap.mmap(-1, 8)", "MAP[0] = 1", "MAP[0]"),
        ("import csv\nROWS = csv.reader(['a'])", "ROWS = csv.reader(['b'])", "next(ROWS)"),
        ("import csv\nROWS = csv.DictReader(['head', 'a', 'b'])", "next(ROWS)", "next(ROWS)"),
        ("import re\nFOUND = re.match('.', 'a')", "FOUND = re.match('.', 'b')", "FOUND[0]"),
        ("import hmac\nMAC = hmac.new(b'a', digestmod='md5')", "MAC.update(b'b')", "MAC.hexdigest()"),
    ],
    ids=["reader", "map", "other reader", "reader inside", "match", "hmac"],
)
def test_one_that_the_parent_has_moved_on_stops_the_run(run, top, guard, result):
    run(script(top, guard, result), "--fix").stopped("did not inherit")


def test_what_a_librarys_constructor_was_given_is_carried(run):
    top = "from remote import Session\nSESSION = Session()"
    source = script(top, "SESSION = Session(60, verify=False)", "SESSION._timeout, SESSION.verify")
    run(source, "--fix").printed("(60, False)")


EXECUTOR = "from concurrent.futures import ThreadPoolExecutor\nTHREADS = ThreadPoolExecutor(2, 'io')"


@in_both_modes
def test_one_that_the_parent_has_made_again_with_other_options_is_reported(run, flags):
    source = script(EXECUTOR, "THREADS = ThreadPoolExecutor(7, 'io')", "THREADS.submit(abs, -1).result()")
    run(source, *flags).printed("1").said("1. THREADS ", place(source, "(7, "))


def test_one_that_it_has_made_again_alike_is_not(run):
    guard = "THREADS = ThreadPoolExecutor(2, 'io'); THREADS.submit(int).result()"
    run(script(EXECUTOR, guard, "THREADS.submit(abs, -1).result()"), "--fix").printed("1").quietly()


@pytest.mark.parametrize("database", [":memory:", "rows.db"])
def test_a_connection_gets_the_parents_row_factory(run, database):
    top = f"import sqlite3\nDB = sqlite3.connect({database!r})"
    source = script(top, "DB.row_factory = sqlite3.Row", "DB.execute('select 2 as n').fetchone()['n']")
    run(source, "--fix").printed("2")


@in_both_modes
@pytest.mark.linux
def test_a_map_that_only_fork_would_share_is_reported(run, flags):
    source = script("import mmap\nMAP = mmap.mmap(-1, 8)", "", "MAP.write(b'a')")
    run(source, *flags).printed("1").said("1. MAP ", "nothing is shared with the parent")


def test_a_cycle_over_another_generator_never_passes_for_the_parents(run):
    top = "from itertools import cycle\ndef make(n): return cycle(x for x in [n])\nTURNS = make(0)"
    run(script(top, "TURNS = make(4); next(TURNS)", "next(TURNS)"), "--fix").stopped("in TURNS")


def test_an_iterator_that_the_parent_has_not_touched_is_the_workers_own(run):
    top = "from itertools import islice\nTURNS = islice(range(3), 9)"
    run(script(top, "", "next(TURNS), next(TURNS)"), "--fix").printed("(0, 1)").quietly()


def test_a_cursor_that_the_parent_has_used_serves_the_workers_queries(run):
    top = "import sqlite3\nDB = sqlite3.connect('rows.db')\nCURSOR = DB.cursor()"
    guard = "CURSOR.execute('create table t(a)').execute('insert into t values (7)'); DB.commit()"
    run(script(top, guard, "CURSOR.execute('select a from t').fetchall()"), "--fix").printed("[(7,)]")


def test_a_change_to_an_opaque_object_of_the_standard_library_is_reported(run):
    top = "import ssl\nTLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)"
    source = script(top, "TLS.check_hostname = False", "TLS.check_hostname")
    run(source, "--fix").printed("True").said("1. TLS ", place(source, "= False"))


def test_a_map_gets_the_parents_position_and_a_private_one_its_bytes(run):
    top = """
        import mmap
        with open(__file__, 'rb') as file:
            SOURCE = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        SCRATCH = mmap.mmap(-1, 4, access=mmap.ACCESS_COPY)
    """
    source = script(top, "SOURCE.read(7); SCRATCH.write(b'abcd')", "SOURCE.read(5), SCRATCH[:]")
    run(source, "--fix").printed("(b'multi', b'abcd')")
