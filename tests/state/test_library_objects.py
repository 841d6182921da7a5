"""A library's object in a global is updated through its own hooks, whatever those take for granted."""

import pytest

from .tools import in_both_modes, place, script

LIBRARY = """
    import _ssl, functools, weakref
    class Config:
        def __init__(self): self._fields = {}
        def __getstate__(self): return vars(self)
        def __setstate__(self, state):
            self.__init__()
            self._fields.update(state["_fields"])
    class Frame:
        def __init__(self): self._rows, self.is_open = [], False
        def open(self): self.is_open = True
        def __getstate__(self): return {"_rows": self._rows}
    class Signal:
        def __init__(self): self._receivers = {}
        def connect(self, function): self._receivers[id(function)] = weakref.ref(function, print)
        def has(self, function): return self._receivers[id(function)]() is function
    class cached:
        def __init__(self, function):
            functools.update_wrapper(self, function)
            self.cache = {}
        def __call__(self, key): return self.cache.setdefault(key, self.__wrapped__(key))
        def __reduce__(self): return self.__qualname__
    class lazy:
        def __init__(self, function): self.function = function
        def __get__(self, obj, cls): return vars(obj).setdefault(self.function.__name__, self.function(obj))
    filed = {}
    def file(function):
        filed[name := f"{function.__module__}.{function.__name__}"] = function
        return functools.wraps(function)(lambda: filed[name]())
    class Task:
        def __init__(self, function):
            self.name, self.function = function.__module__, function
            filed[self.name] = self
        def __call__(self): return self.function()
        def __reduce__(self): return find, (self.name,)
    def find(name): return filed[name]
    class Factory:
        def __init__(self): self.options = {"bind": None}
        def configure(self): self.options["bind"] = tls()
    def tls(): return _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
    def trust(context): context.options |= 1
"""


@pytest.fixture(autouse=True)
def library(run):
    run.library("things", LIBRARY)


@pytest.mark.parametrize(
    ("top", "guard", "result", "expected"),
    [
        ("IT = Config()", "IT._fields['a'] = 1", "IT._fields", "{'a': 1}"),
        ("IT = Frame()", "IT.source = 'disk'; IT.open()", "IT.source, IT.is_open", "('disk', False)"),
        ("IT = Signal()\ndef hear(): pass", "IT.connect(hear)", "IT.has(hear)", "True"),
        ("@cached\ndef born(key): return __name__", "born(1)", "born(1)", "__main__"),
    ],
    ids=["a hook that starts anew", "an added attribute", "a weak receiver", "a decorator's cache"],
)
def test_fix_mode_updates_it(run, top, guard, result, expected):
    run(script(f"from things import *\n{top}", guard, result), "--fix").printed(expected)


@in_both_modes
@pytest.mark.parametrize(("made", "change"), [("Factory()", "IT.configure()"), ("tls()", "trust(IT)")])
def test_a_change_that_cannot_be_sent_is_reported(run, flags, made, change):
    source = script(f"from things import *\nIT = {made}", change, "bool(IT)")
    run(source, *flags).printed("True").said("1. IT ", place(source, change))


@pytest.mark.needs("wrapt")
@in_both_modes
def test_a_compiled_proxy_does_not_stop_the_start(run, flags):
    run(script("import wrapt\nIT = wrapt.ObjectProxy([1])", "", "IT[0]"), *flags).printed("1").quietly()


@pytest.mark.needs("numpy")
def test_a_view_of_another_class_follows_its_array(run):
    top = "import numpy\nROWS = numpy.zeros(2, [('x', int)]); VIEW = ROWS.view(numpy.recarray)"
    source = script(top, "ROWS['x'][0] = 3", "ROWS['x'].put(1, 4) or VIEW.x.tolist()")
    run(source, "--fix").printed("[3, 4]")


def test_a_writer_still_leads_to_its_stream(run):
    top = "import csv, io\nTEXT = io.StringIO(); ROWS = csv.writer(TEXT, lineterminator=' ')"
    run(script(top, "ROWS.writerow('a')", "ROWS.writerow('b') and TEXT.getvalue()"), "--fix").printed("a b ")


def test_a_connection_gets_its_isolation_level(run):
    top = "import sqlite3\nDATABASE = sqlite3.connect('data')"
    run(script(top, "DATABASE.isolation_level = None", "DATABASE.isolation_level"), "--fix").printed("None")


@in_both_modes
@pytest.mark.parametrize(
    ("top", "result"),
    [
        ("@cached\ndef connect(name): return sqlite3.connect(name)", "connect(':memory:').total_changes"),
        (
            "class Job:\n    @lazy\n    def context(self): return tls()\nJOB = Job()",
            "int(not JOB.context.options)",
        ),
        ("@file\ndef zero(): return 0", "zero()"),
        ("del filed\n@file\ndef zero(): return 0", "zero()"),
        ("del filed\nZERO = Task(lambda: 0)", "ZERO()"),
    ],
    ids=[
        "a cached connection",
        "a lazy attribute",
        "a registry that is inherited",
        "one that is not",
        "an object that is sent by its name",
    ],
)
def test_a_decorator_works_as_under_plain_spawn(run, flags, top, result):
    run(script(f"import sqlite3\nfrom things import *\n{top}", "work()", result), *flags).printed("0")
