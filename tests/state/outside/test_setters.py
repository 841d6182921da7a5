"""What the program has set by calling a library, and the global generators that it has seeded."""

import pytest

from ..tools import in_both_modes, place, script

LIBRARY = """
    import _ssl
    _backend, _is_caching, _hooks, _session, _is_open, _is_running = "plain", True, {}, None, False, False
    class Registry:
        default = None
        def __init__(self): self._entries = []
        def enrol(self, entry): self._entries.append(entry)
        @classmethod
        def set_default(cls, value): cls.default = value
    registry = Registry()
    def _check(name):
        if not isinstance(name, str): raise TypeError(name)
    def set_backend(name):
        global _backend
        _check(name)
        _backend = name.lower()
    def disable_caching():
        global _is_caching
        _is_caching = False
    def add_hook(name, hook):
        if name in _hooks: raise ValueError(name)
        _hooks[name] = hook
    def use(session):
        global _session, _is_open
        _session, _is_open = session, True
    def tls(): return _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
    def run_in_background(function):
        global _is_running
        threading.Thread(target=function).start()
        _is_running = True
    def configure(text):
        _hooks.update(__import__("json").loads(text))
"""


@pytest.fixture(autouse=True)
def library(run):
    run.library("media", LIBRARY)


@pytest.mark.parametrize(
    ("guard", "result", "expected"),
    [
        ("media.set_backend('FAST')", "media._backend", "fast"),
        ("from media import set_backend as choose; choose('FAST')", "media._backend", "fast"),
        ("media.disable_caching()", "media._is_caching", "False"),
        ("media.add_hook('twice', lambda x: 2 * x)", "media._hooks['twice'](4)", "8"),
        ("media.registry.enrol('a')", "media.registry._entries", "['a']"),
        ("media.Registry.set_default(3)", "media.Registry.default", "3"),
        ("calendar.setfirstweekday(6)", "calendar.firstweekday()", "6"),
    ],
)
def test_fix_mode_carries_what_a_setter_has_stored(run, guard, result, expected):
    run(script("import calendar, media", guard, result), "--fix").printed(expected)


def test_a_setter_that_a_function_imports_and_calls(run, afresh):
    top = "def set_up():\n    from media import set_backend\n    set_backend('FAST')"
    run(script(top, "set_up()", "__import__('media')._backend"), "--fix", method=afresh).printed("fast")


def test_explain_mode_warns_with_the_line_of_the_call(run):
    source = script("import media", "media.set_backend('FAST')", "media._backend")
    run(source).printed("plain").said("media._backend, set by set_backend", place(source, "FAST"))


@in_both_modes
def test_a_call_that_each_import_makes_is_no_difference(run, flags):
    top = "import media\ndef set_up(): media.add_hook('a', abs)\nset_up()"
    run(script(top, "", "list(media._hooks)"), *flags).printed("['a']").quietly()


@in_both_modes
def test_no_warning_where_the_setter_is_the_initializer(run, flags):
    launch = "with mp.Pool(1, media.set_backend, ['FAST']) as pool: print(pool.apply(work))"
    source = script("import media", "media.set_backend('FAST')", "media._backend", launch)
    run(source, *flags).printed("fast").quietly()


def test_a_function_that_does_more_than_store_is_no_setter(run):
    source = script("import media", "media.run_in_background(int)", "media._is_running")
    run(source, "--fix").printed("False").quietly()


@in_both_modes
def test_what_such_a_function_has_set_up_is_reported(run, flags):
    source = script("import media", """media.configure('{"a": 1}')""", "media._hooks")
    run(source, *flags).printed("{}").said("media: call of configure", place(source, "media.configure"))


@pytest.mark.parametrize(
    ("guard", "result"),
    [("set_up()", "set_up() or 1"), ("set_up()", "1"), ("if not sys.argv: set_up()", "len([media._hooks])")],
    ids=["the worker calls it", "the worker does not use the library", "nobody calls it"],
)
def test_but_not_where_it_makes_no_difference(run, guard, result):
    top = """import media\ndef set_up(): media.configure('{"a": 1}')"""
    run(script(top, guard, result)).printed("1").quietly()


def test_nothing_is_carried_if_any_of_it_cannot_move(run):
    source = script("import media", "media.use(media.tls())", "media._session, media._is_open")
    run(source, "--fix").printed("(None, False)").said("set by use", "leaves it behind")


@pytest.mark.parametrize(
    ("guard", "result", "launch"),
    [
        ("set_up()", "set_up() or list(media._hooks)", "print(in_pool(mp.get_context('spawn')))"),
        ("spawnsafe.in_every_worker(set_up)", "list(media._hooks)", "print(in_pool())"),
    ],
    ids=["by name", "in every worker"],
)
def test_a_worker_that_sets_itself_up_registers_once(run, guard, result, launch):
    top = "import media\ndef set_up(): media.add_hook('a', abs)"
    run(script(top, guard, result, launch), "--fix").printed("['a']").quietly()


def test_a_patch_on_an_object_that_a_library_holds_only_in_the_parent(run):
    guard = "opener = request.build_opener(); opener.addheaders = []; request.install_opener(opener)"
    run(script("from urllib import request", guard, "1"), "--fix").printed("1")


@in_both_modes
def test_what_only_a_library_registers_is_not_the_programs_setting(run, flags):
    run.library("orm", "\nimport sqlite3\nsqlite3.register_converter('flag', bool)")
    source = script("import sqlite3", "import orm", "'FLAG' in sqlite3.converters")
    run(source, *flags).printed("False").quietly()


SEEDS = [
    pytest.param(
        "import numpy as np", "np.random.seed(7)", "np.random.rand()", marks=pytest.mark.needs("numpy")
    ),
    pytest.param("import torch", "torch.manual_seed(7)", "torch.rand(1)", marks=pytest.mark.needs("torch")),
]


@pytest.mark.parametrize(("top", "seeding", "draw"), SEEDS)
def test_a_seed_that_only_the_parent_has_set_is_reported(run, top, seeding, draw):
    source = script(top, seeding, draw, f"print(bool(in_pool() == {draw}))")
    run(source, "--fix").printed("False").said("only the parent has seeded it", place(source, seeding))


@pytest.mark.needs("numpy")
@pytest.mark.parametrize(("guard", "is_reported"), [("np.random.seed(7)", True), ("np.random.rand()", False)])
def test_a_seed_that_replaces_the_top_levels_is_reported(run, guard, is_reported):
    outcome = run(script("import numpy as np\nnp.random.seed(0)", guard, "np.random.rand() < 2")).printed(
        "True"
    )
    assert ("only the parent has seeded it" in outcome.err) == is_reported


@pytest.mark.needs("numpy")
@pytest.mark.parametrize(
    ("top", "result", "expected"),
    [
        ("", "np.random.seed(1) or np.random.rand() < 2", "True"),
        ("np.random.seed(7)", "np.random.rand() < 2", "True"),
        ("", "np.ones(1)", "[1.]"),
        ("", "np.random.default_rng(1).uniform() < 2", "True"),
    ],
    ids=["worker seeds", "import seeds", "no draw", "own generator"],
)
def test_a_seed_that_makes_no_difference_is_not(run, top, result, expected):
    run(script(f"import numpy as np\n{top}", "np.random.seed(7)", result)).printed(expected).quietly()


@pytest.mark.needs("torch")
def test_nor_is_one_that_a_loader_replaces(run):
    top = """
        import numpy as np, torch
        def draw(_): return bool(torch.rand(1) + np.random.rand() < 3)
    """
    launch = "print(*torch.utils.data.DataLoader([0], num_workers=1, collate_fn=draw))"
    outcome = run(script(top, "torch.manual_seed(7); np.random.seed(7)", "0", launch)).printed("True")
    # Plain torch too sometimes leaves a semaphore to the resource tracker, which says so.
    trackers = ("resource_tracker", "warnings.warn(")
    assert [line for line in outcome.err.splitlines() if not any(each in line for each in trackers)] == []
