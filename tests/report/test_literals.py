"""A string of the program's is shown only if it is plainly harmless."""

import threading

import pytest

from spawnsafe import check
from spawnsafe.report.literals import mask

SECRET = "Xk9vQ2mz"


@pytest.mark.parametrize(
    "source",
    [
        'connect("host=db user=me password=SECRET")',
        "connect('DRIVER={SQL};UID=me;PWD=SECRET')",
        'Session(auth=("me", "SECRET"))',
        'get("https://example.invalid/v1?key=SECRET")',
        'get("https://example.invalid/hooks/SECRET/post.json")',
        'get("/hooks/SECRET")',
        'Client(headers={"Authorization": "Bearer SECRET"})',
        'Client({"SECRET": 1})',
        'clients["redis://:SECRET@cache"] = Client()',
        'Client(b"SECRET", rb"SECRET", f"{user}:SECRET")',
        r'Client("it\"s SECRET")',
        'Client("""a "quoted" SECRET""")',
        'Client("""SECRET, which goes on in the next line',
        'password=SECRET""", lambda: 1)',
        "Client(token)  # it was SECRET",
        'Client("#", "SECRET")',
        f'Client({"1, " * 664}"SECRET")',
    ],
    ids=lambda source: source[:40],
)
def test_a_secret_in_source_is_masked(source):
    assert SECRET[:4] not in mask(source.replace("SECRET", SECRET))


def test_a_password_that_is_a_plain_word_is_masked():
    assert mask('login("admin", "sunshine", password="letmein")') == "login(..., ..., password=...)"
    assert mask('if word == "letmein": lock = Lock()') == "if word == ...: lock = Lock()"


@pytest.mark.parametrize(
    "source", ['open("data/train.csv", "rb")', 'connect(":memory:")', 'table["rows"] = {"lock": Lock()}']
)
def test_what_is_plainly_harmless_is_shown(source):
    assert mask(source) == source


@pytest.mark.parametrize(
    "key", [SECRET, f"postgresql://me:{SECRET}@db/shop", f"pwd={SECRET}".encode(), ("db", (SECRET, 1))]
)
def test_a_secret_in_a_key_is_masked(key):
    report = check({key: [threading.Lock()]})
    assert report.findings and SECRET not in str(report) + repr(report.findings)


@pytest.mark.parametrize("flags", [(), ("--fix",)])
def test_no_report_of_a_run_repeats_a_secret(run, flags):
    outcome = run(
        f"""
        import sqlite3
        class Store:
            def __init__(self):
                self.db = sqlite3.connect("file:{SECRET}?mode=memory", uri=True)
                self.locks = {{"user=me password={SECRET}": threading.Lock()}}
        def work(**stores):
            next(iter(stores.values())).db.close()
        if __name__ == "__main__":
            worker = mp.Process(target=work, kwargs={{"{SECRET}": Store()}})
            worker.start()
            worker.join()
        """,
        *flags,
    )
    outcome.stopped("kwargs[...].db", ".locks[...]", "# what line 5 assigns")
    assert SECRET not in outcome.err
