"""The five things that stay a worker's own."""

import pytest

from .tools import in_both_modes, place, script

# Random generators


@pytest.mark.parametrize(
    ("top", "dice"),
    [
        ("DICE = random.Random()", "DICE"),
        ("KIT = {'dice': [random.Random()]}", "KIT['dice'][0]"),
        ("class Noise:\n    dice = random.Random()", "Noise.dice"),
        ("def get(dice=random.Random()): return dice", "get()"),
        pytest.param(
            "import numpy\nDICE = numpy.random.default_rng()", "DICE", marks=pytest.mark.needs("numpy")
        ),
    ],
    ids=["global", "nested", "class attribute", "default", "numpy"],
)
def test_workers_draw_their_own_numbers(run, top, dice):
    draw = f"{dice}.random()"
    source = script(f"import random\n{top}", "", draw, f"print(len({{in_pool(), in_pool(), {draw}}}))")
    run(source, "--fix").printed("3")


@in_both_modes
def test_a_seed_that_only_the_parent_set_is_reported(run, flags):
    launch = "print(in_pool() == DICE.random())"
    source = script("import random\nDICE = random.Random()", "DICE.seed(1)", "DICE.random()", launch)
    run(source, *flags).printed("False").said("1. DICE ", place(source, "DICE.seed"))


@in_both_modes
def test_a_seed_set_at_import_is_not_reported(run, flags):
    source = script("import random\nDICE = random.Random(1)", "", "DICE.randrange(100)")
    run(source, *flags).printed("17").quietly()


# What cannot be moved

LAZY = """
    import sqlite3
    DB = None
    def database():
        global DB
        if DB is None:
            DB = sqlite3.connect(":memory:")
        return DB
"""


@in_both_modes
def test_a_lazy_connection_is_made_again(run, afresh, flags):
    source = script(LAZY, "database()", "database().execute('select 1').fetchone()")
    run(source, *flags, method=afresh).printed("(1,)").quietly()


@in_both_modes
def test_a_connection_made_at_import_is_the_workers_own(run, flags):
    top = "import sqlite3\nDB = sqlite3.connect(':memory:')"
    run(script(top, "", "DB.execute('select 1').fetchone()"), *flags).printed("(1,)").quietly()


def test_a_lazy_descriptor_number_is_made_again(run, afresh):
    top = """
        FD = None
        def descriptor():
            global FD
            if FD is None:
                FD = os.open(__file__, os.O_RDONLY)
            return FD
    """
    run(script(top, "descriptor()", "os.read(descriptor(), 6)"), "--fix", method=afresh).printed("b'import'")


def test_a_lazy_connection_is_made_again_beside_an_unrelated_pipe(run):
    guard, result = "database()\nunrelated = mp.Pipe()", "database().execute('select 1').fetchone()"
    source = script(LAZY, guard, result, "in_process()")
    run(source, "--fix").printed("(1,)")


@pytest.mark.parametrize(
    "getter",
    [
        "FD = os.open(__file__, os.O_RDONLY)\ndef descriptor(): return FD",
        "import functools\n@functools.cache\ndef descriptor(): return os.open(__file__, os.O_RDONLY)",
    ],
    ids=["made at import", "cached"],
)
def test_a_descriptor_number_behind_a_getter_is_the_workers_own(run, getter):
    top = f"{getter}\ndef read():\n    fd = descriptor()\n    return os.read(fd, 6)"
    run(script(top, "descriptor()", "read()"), "--fix").printed("b'import'")


def test_a_grandchild_has_the_sockets_of_a_module_that_it_imports_late(run):
    run.write("\nimport socket\nPAIR = socket.socketpair()", "link.py")
    top = """
        def echo():
            import link
            return link.PAIR[0].send(b"x"), link.PAIR[1].recv(1)
        def middle():
            in_process()
    """
    run(script(top, "import link", "echo()", "mp.Process(target=middle).start()"), "--fix").printed(
        "(1, b'x')"
    )


WATCHER = "WATCHER = threading.Thread(target=time.sleep, args=(60,), daemon=True)\nWATCHER.start()"


def test_using_a_thread_that_the_worker_cannot_make_stops_the_run(run):
    run(script("WATCHER = None", WATCHER, "WATCHER.is_alive()"), "--fix").stopped("TransferError", "WATCHER")


def test_using_a_placeholder_stops_the_run_though_the_error_is_swallowed(run):
    top = "def peek():\n    try: return WATCHER.name\n    except Exception: return None"
    run(script(top, WATCHER, "peek()"), "--fix").stopped("WATCHER")


def test_a_thread_that_the_worker_never_uses_does_no_harm(run):
    run(script("WATCHER = None", WATCHER, "1"), "--fix").printed("1").quietly()


# Run-once flags


@in_both_modes
def test_a_run_once_flag_lets_the_worker_set_up_again(program, afresh, flags):
    program("run_once.py", *flags, method=afresh).printed("(';', ['dialect'])").quietly()


SET_UPS = {
    "bool": "DONE = False\ndef set_up():\n    global DONE\n    if not DONE: DONE = True; act()",
    "set": "DONE = set()\ndef set_up():\n    if 'a' not in DONE:\n        DONE.add('a')\n        act()",
    "lru_cache": "import functools\n@functools.cache\ndef set_up():\n    act()",
}


@pytest.mark.parametrize("flag", SET_UPS)
def test_a_run_once_flag_stays_the_workers_own_beside_an_unrelated_pipe(run, flag):
    top = f"import csv\ndef act(): csv.register_dialect('ours')\n{SET_UPS[flag]}"
    result = "set_up() or 'ours' in csv.list_dialects()"
    run(script(top, "set_up()\nunrelated = mp.Pipe()", result, "in_process()"), "--fix").printed("True")


def test_a_log_handler_behind_a_run_once_flag_is_added_once(run):
    top = f"import logging\nLOG = logging.getLogger('a')\n{SET_UPS['bool']}"
    top += "\ndef act(): LOG.addHandler(logging.NullHandler())"
    run(script(top, "set_up()", "set_up() or len(LOG.handlers)"), "--fix").printed("1")


LOADED_ONCE = """
    import json, mimetypes
    class Words:
        ready, table = False, None
        def load(self):
            if not self.ready:
                self.table = json.loads('{{"a": 1}}')
                {effect}
                self.ready = True
            return self.table
    WORDS = Words()
"""


def test_data_behind_a_run_once_flag_keeps_the_parents_later_changes(run):
    source = script(
        LOADED_ONCE.format(effect="with open(__file__) as file: file.close()"),
        "WORDS.load()['b'] = 2",
        "WORDS.load()",
    )
    run(source, "--fix").printed("{'a': 1, 'b': 2}")


@pytest.mark.parametrize(
    "effect", ["mimetypes.add_type('a/b', '.ours')", "import mimetypes as m; m.add_type('a/b', '.ours')"]
)
def test_a_flag_that_stands_for_a_library_call_as_well_as_data_stays_own(run, effect):
    result = "WORDS.load(), mimetypes.guess_type('x.ours')[0]"
    run(script(LOADED_ONCE.format(effect=effect), "WORDS.load()", result), "--fix").printed(
        "({'a': 1}, 'a/b')"
    )


PARSED_ONCE = """
    import parsing
    READY, OPTIONS = False, {}
    def options(text="1"):
        global READY
        if not READY:
            OPTIONS.update(parsing.parse(TEXT))
            READY = True
        return OPTIONS
    def tune(**changes):
        known = options()
        for name in changes:
            known[name] = changes[name]
"""


@pytest.mark.parametrize(
    ("text", "guard"),
    [
        ("'1'", "options()['size'] = '2'"),
        ("'1'", "options().update(size='2')"),
        ("'1'", "tune(size='2')"),
        ("text", "options('2')"),
    ],
)
def test_a_flag_travels_if_a_library_would_not_give_the_parents_values_again(run, text, guard):
    run.library("parsing", "\ndef parse(text): return {'size': text}")
    run(script(PARSED_ONCE.replace("TEXT", text), guard, "options()['size']"), "--fix").printed("2")


@in_both_modes
def test_a_change_that_a_repeated_set_up_loses_is_reported(run, flags):
    top = LOADED_ONCE.format(effect="mimetypes.init()")
    run(script(top, "WORDS.load()['b'] = 2", "WORDS.load()"), *flags).printed("{'a': 1}").said("1. WORDS")


def test_a_flag_that_stands_for_values_and_files_alone_travels(run):
    top = f"""import shutil\n{SET_UPS["bool"]}
def act():
    global SIZE
    SIZE = 1
    shutil.rmtree('out', ignore_errors=True)
    os.mkdir('out')"""
    source = script(top, "set_up()\nSIZE = 2\nos.mkdir('out/kept')", "set_up(), SIZE, os.listdir('out')")
    run(source, "--fix").printed("(None, 2, ['kept'])")


@pytest.mark.parametrize(
    ("act", "look"),
    [
        ("DICE.seed(1)", "DICE.randrange(100) == 17"),
        ("return random.seed(1)", "random.randrange(100) == 17"),
        ("DB.row_factory = sqlite3.Row", "DB.execute('select 1 as a').fetchone()['a'] == 1"),
        ("import colorsys", "'colorsys' in sys.modules"),
    ],
)
def test_a_flag_stays_own_if_what_it_set_up_stayed_behind(run, act, look):
    top = "import random, sqlite3\nDICE, DB = random.Random(), sqlite3.connect(':memory:')"
    top += f"\ndef act(): {act}\n{SET_UPS['bool']}"
    run(script(top, "set_up()", f"set_up() or {look}"), "--fix").printed("True")


def test_under_a_named_context_a_flag_stays_own_with_its_data(run):
    launch = "print(in_pool(mp.get_context('spawn')))"
    source = script(LOADED_ONCE.format(effect=""), "WORDS.load()['b'] = 2", "WORDS.load()", launch)
    run(source, "--fix").printed("{'a': 1}")


def test_a_flag_that_the_worker_only_tests_is_inherited(run):
    source = script("READY = False", "READY = True", "'ready' if READY else 'not ready'")
    run(source, "--fix").printed("ready")


# Spawn asked for by name

VISITS = """
    SEEN, LIMIT = [], 1
    def visit(name):
        SEEN.append(name)
        return SEEN
"""


def visiting(launch):
    return script(VISITS, "visit('parent')\nLIMIT = 2", "visit('worker'), LIMIT", launch)


def test_under_a_named_spawn_context_only_what_the_worker_writes_stays_its_own(run):
    run(visiting("print(in_pool(mp.get_context('spawn')))"), "--fix").printed("(['worker'], 2)")


@pytest.mark.parametrize(
    "launch",
    [
        "print(in_pool())",
        "mp.set_start_method('spawn', force=True); print(in_pool())",
        "print(in_pool(mp.get_context()))",
    ],
    ids=["--start-method", "set_start_method", "the default context"],
)
def test_changing_the_default_is_not_asking_by_name(run, launch):
    run(visiting(launch), "--fix").printed("(['parent', 'worker'], 2)")


@pytest.mark.needs("torch")
def test_torchs_spawn_asks_by_name_and_a_loaders_option_does_not(program):
    program("torch_by_name.py", "--fix").printed("['rank']", "parent loader")


# inherit=False

WIDENED = script("WIDTH = 1", "WIDTH = 2", "WIDTH")


def test_no_inherit_keeps_what_the_import_defines(run, afresh):
    run(WIDENED, "--fix", "--no-inherit", method=afresh).printed("1")


def test_inherit_false_keeps_what_the_import_defines(run):
    guard = "mp.set_start_method('spawn')\nspawnsafe.install(fix=True, inherit=False)\nWIDTH = 2"
    run.plainly(script("WIDTH = 1", guard, "WIDTH")).printed("1")


def test_no_inherit_outlasts_the_scripts_own_install(run):
    source = script("WIDTH = 1", "spawnsafe.install(fix=True)\nWIDTH = 2", "WIDTH")
    run(source, "--no-inherit").printed("1")


def test_no_inherit_still_sends_what_the_import_does_not_define(run):
    run(script("WIDTH = 1", "WIDTH = height = 2", "WIDTH, height"), "--fix", "--no-inherit").printed("(1, 2)")


def test_no_inherit_reaches_grandchildren(program):
    program("generations.py", "--fix", "--no-inherit").printed("['top', 2] 32", "['study', 0] 32")


def test_inherit_false_ends_with_its_block(run):
    launch = "with spawnsafe.install(fix=True, inherit=False):\n    print(in_pool())\nprint(in_pool())"
    run(script("WIDTH = 1", "WIDTH = 2", "WIDTH", launch), "--fix").printed("1", "2")


def test_a_default_pool_is_not_asked_for_by_name_because_another_was(run):
    source = """
        from concurrent.futures import ProcessPoolExecutor
        SEEN = []
        def note(word):
            SEEN.append(word)
            return SEEN
        if __name__ == "__main__":
            SEEN.append("parent")
            context = mp.get_context("spawn")
            with context.Pool(1) as named, mp.Pool(1) as pool, ProcessPoolExecutor(1) as executor:
                print(named.apply(note, "a"), pool.apply(note, "b"), executor.submit(note, "c").result())
    """
    run(source, "--fix").printed("['a'] ['parent', 'b'] ['parent', 'c']")
