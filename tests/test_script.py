"""What a worker lacks because it imports the program afresh."""

import sys
import textwrap

import pytest

CONFIG = "\nLIMIT = 1\nOPTIONS = {'depth': 1}\nclass Defaults:\n    size = 1\n"

# The top level, what the main guard does, and what the worker returns.
CHANGES = {
    "under the guard": ("", "width = 2", "width"),
    "rebound": ("WIDTH = 1\ndef widen():\n    global WIDTH\n    WIDTH = 2", "widen()", "WIDTH"),
    "mutated": ("SIZES = [1]", "SIZES.append(2)", "SIZES[-1]"),
    "in a module": ("import config", "config.LIMIT = 2", "config.LIMIT"),
    "by setattr": ("import config", "for k in ['LIMIT']: setattr(config, k, 2)", "config.LIMIT"),
    "through an alias": (
        "import config\nfrom config import OPTIONS",
        "OPTIONS['depth'] = 2",
        "config.OPTIONS['depth']",
    ),
    "class attribute": ("from config import Defaults", "Defaults.size = 2", "Defaults().size"),
    "by a class method": (
        "class C:\n    n = 1\n    @classmethod\n    def grow(cls): cls.n += 1",
        "C.grow()",
        "C.n",
    ),
    "by a method": ("class C:\n    def load(self): self.n = 2\nCFG = C()", "CFG.load()", "CFG.n"),
    "by a helper": ("CFG = {'n': 1}\ndef grow(table): table['n'] = 2", "grow(CFG)", "CFG['n']"),
    "patched function": ("def one(): return 1\ndef two(): return 2", "one = two", "one()"),
    "held as a default": (
        "CFG = {'n': 1}\ndef get(table=CFG): return table['n'] * len(CFG)",
        "CFG['n'] = 2",
        "get()",
    ),
}
LAUNCHES = """
def through_child(connection, nested):
    if nested:
        return in_process(False, connection)
    connection.send(work())
def in_process(nested, theirs=None):
    ours, theirs = (None, theirs) if theirs else mp.Pipe()
    (worker := mp.Process(target=through_child, args=(theirs, nested))).start()
    worker.join()
    return ours and (ours.recv() if ours.poll() else "failed")
def in_pool():
    with mp.Pool(1) as pool:
        try:
            return pool.apply(work)
        except (NameError, AttributeError):
            return "failed"
"""


def program(top, guard, result, launch):
    return f"\n{top}\ndef work():\n    return {result}\n{LAUNCHES}\nif __name__ == '__main__':\n    {guard}\n    {launch}\n"


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_import(run, afresh, change):
    run.write(CONFIG, "config.py")
    source = program(*CHANGES[change], "print(in_pool(), in_process(True))")
    run(source, "--fix", method=afresh).printed("2 2")
    explained = run(source, method=afresh).said("TransferWarning", "program.py:")
    assert "2" not in explained.out


HEALTHY = {
    "differs at each import": (
        "import random\nPID, DICE = os.getpid(), random.Random()",
        "DICE.seed(1)",
        "PID == os.getpid() and DICE.random() < 2",
    ),
    "set on import by a function": (
        "def init():\n    global PID\n    PID = os.getpid()\ninit()",
        "pass",
        "PID == os.getpid()",
    ),
    "out of reach": ("BIG = []\ndef other(): return BIG", "BIG.append(threading.Thread())", "True"),
    "same value": ("SIZES = {'a', 'b', 'c'}", "SIZES.add('a')", "bool(SIZES)"),
    "only an attribute's name": ("import types", "args = 1", "types.SimpleNamespace(args=True).args"),
    "made on demand": (
        "OWNER = None\ndef owner():\n    global OWNER\n    if OWNER is None:\n        OWNER = os.getpid()\n    return OWNER",
        "owner()",
        "owner() == os.getpid()",
    ),
    "a cache": (
        "CACHE = {}\ndef get(k):\n    if k not in CACHE:\n        CACHE[k] = True\n    return CACHE[k]",
        "get(1)",
        "get(2)",
    ),
    "a handle of its own": (
        "import sqlite3\nDB = sqlite3.connect(':memory:')\ndef reconnect():\n    global DB\n    DB = sqlite3.connect(':memory:')",
        "pass",
        "bool(DB.execute('select 1') or reconnect())",
    ),
    "logging set up on import": (
        "import logging\nlogging.basicConfig(level=20, handlers=[logging.NullHandler()])",
        "pass",
        "not logging.info('x')",
    ),
}


@pytest.mark.parametrize("flags", [(), ("--fix",)])
@pytest.mark.parametrize("case", HEALTHY)
def test_no_false_alarm(run, case, flags):
    run(program(*HEALTHY[case], "print(in_pool(), in_process(False))"), *flags).printed("True True").quietly()


@pytest.mark.parametrize("flags", [(), ("--fix",)])
def test_what_an_initializer_sets_wins(run, flags):
    run(
        """
        ROLE, TABLE = None, {}
        def prepare(table):
            global ROLE
            ROLE = "worker"
            TABLE.update(table)
        def work():
            return ROLE, TABLE
        if __name__ == "__main__":
            ROLE, TABLE["a"] = "parent", 1
            with mp.Pool(1, prepare, ({"a": 2},)) as pool:
                print(pool.apply(work))
        """,
        *flags,
    ).printed("('worker', {'a': 2})").quietly()


def test_a_pool_inherits_as_of_its_start_and_keeps_its_own_changes(run, method):
    run(
        """
        from concurrent.futures import ProcessPoolExecutor
        SEEN, BULK = [], None
        def work():
            SEEN.append(len(BULK))
            return SEEN
        if __name__ == "__main__":
            SEEN.append("before")
            BULK = bytes(100_000)
            with mp.Pool(1) as pool:
                SEEN.append("after")
                print(pool.apply(work), pool.apply(work))
            with ProcessPoolExecutor(1) as executor:
                print(executor.submit(work).result())
        """,
        "--fix",
        method=method,
    ).printed("['before', 100000] ['before', 100000, 100000]", "['before', 'after', 100000]")


def test_module_level_primitives(run, afresh):
    source = """
        DONE = mp.Value("i", 0)
        def work(number):
            with DONE.get_lock():
                DONE.value += number
        if __name__ == "__main__":
            with mp.Pool(2) as pool:
                pool.map(work, range(5))
            print(DONE.value)
    """
    run(source, method=afresh).printed("0").said("DONE", "program.py:2")
    run(source, "--fix", method=afresh).printed("10")


@pytest.mark.needs("torch")
def test_an_inherited_tensor_is_a_private_copy(run):
    run(
        """
        import torch
        def work(_):
            return weights.add_(1).item() > 5
        if __name__ == "__main__":
            weights = torch.tensor(5)
            with mp.Pool(2, maxtasksperchild=1) as pool:
                print(pool.map(work, range(3)), weights.item())
        """,
        "--fix",
    ).printed("[True, True, True] 5")


UNDER_GUARD = """
    if __name__ == "__main__":
        import json
        class Point:
            def text(self):
                return json.dumps(ORIGIN)
        def make():
            return Point(), Point().text()
        ORIGIN = [0]
        print(spawnsafe.check(make).findings[0].kind)
        with mp.Pool(1) as pool:
            point, text = pool.apply(make)
        print(type(point) is Point, text)
"""


def test_definitions_under_the_guard(run, afresh):
    run(UNDER_GUARD, method=afresh).stopped("1. func", "program.py:7")
    run(UNDER_GUARD, "--fix", method=afresh).printed("missing definition", "True [0]")


@pytest.mark.parametrize("way", ["-c", "-"])
def test_code_with_no_file(run, way):
    source = (
        "import multiprocessing as mp, spawnsafe; mp.set_start_method('spawn'); spawnsafe.install(fix=True)"
    )
    source += textwrap.dedent(UNDER_GUARD)
    outcome = run.python("-c", source) if way == "-c" else run.python("-", stdin=source)
    outcome.printed("missing definition", "True [0]")


def test_a_missing_target_raises_at_start(run):
    run("""
        if __name__ == "__main__":
            def work(): pass
            mp.Process(target=work).start()
    """).stopped("TransferError", "1. target   function work", "program.py:3")


def test_no_main_guard(run, afresh):
    source = """
        print("top")
        FACTOR = 3
        def work(number):
            return number * FACTOR
        with mp.Pool(3) as pool:
            print(pool.map(work, [1, 2]))
    """
    assert run(source, method=afresh).stopped("program.py:6", "__name__").err.count("spawnsafe:") == 1
    assert run(source, "--fix", method=afresh).printed("top", "[3, 6]").err.count("spawnsafe:") == 1


def test_a_script_that_guards_itself_another_way_is_left_alone(run):
    run(
        """
        print("top")
        def main():
            if mp.current_process().name != "MainProcess":
                return
            (worker := mp.Process(target=print, args=("worker",))).start()
            worker.join()
        main()
        """,
        "--fix",
    ).printed("top", "top", "worker").quietly()


def test_a_top_level_that_overwrites_a_file(run, afresh):
    source = """
        import pathlib
        log = open("log.txt", "w")
        log.write("header ")
        pathlib.Path("state.txt").write_text("new")
        def work():
            print("worker", end=" ", file=log, flush=True)
        if __name__ == "__main__":
            pathlib.Path("state.txt").write_text("saved")
            print("before", end=" ", file=log, flush=True)
            (worker := mp.Process(target=work)).start()
            worker.join()
            print("after", file=log, flush=True)
            print(*open("log.txt").read().split(), open("state.txt").read())
    """
    run(source, method=afresh).said("program.py:3", "program.py:5", "empties")
    run(source, "--fix", method=afresh).printed("header before worker after saved")


def test_logging(run, afresh):
    source = """
        import logging
        def work(level):
            logging.getLogger("app").log(level, "worker")
        if __name__ == "__main__":
            logging.basicConfig(filename="log.txt", filemode="w", level=logging.INFO, format="%(message)s")
            logging.info("before")
            with mp.Pool(1) as pool:
                pool.apply(work, ({},))
            logging.info("after")
            print(*open("log.txt").read().split())
    """
    run(source.format(10), method=afresh).printed("before after").quietly()
    run(source.format(20), method=afresh).printed("before after").said("logging", "program.py:4")
    run(source.format(20), "--fix", method=afresh).printed("before worker after")


def test_the_environment_under_a_fork_server(run):
    source = """
        def work(name):
            print(os.environ.get(name))
        if __name__ == "__main__":
            for value in "ab":
                os.environ["DEPOT"] = value
                (worker := mp.Process(target=work, args=({!r},))).start()
                worker.join()
    """
    run(source.format("UNSET"), method="forkserver").printed("None", "None").quietly()
    outcome = run(source.format("DEPOT"), method="forkserver")
    assert outcome.out.split() == ["a", "b"] or "os.environ['DEPOT']" in outcome.err
    run(source.format("DEPOT"), "--fix", method="forkserver").printed("a", "b")


@pytest.mark.needs("nbclient", "ipykernel", "torch")
def test_a_real_notebook(tmp_path):
    import nbclient
    import nbformat

    pool = "with context.Pool(1) as pool:\n    print(pool.map(scale, [1, 2]))"
    cells = [
        "import multiprocessing, spawnsafe, warnings\ncontext = multiprocessing.get_context('spawn')",
        "FACTOR = 2\ndef scale(n):\n    return n * FACTOR",
        f"spawnsafe.install()\n{pool}",
        f"spawnsafe.install(fix=True)\n{pool}",
        "def scale(n):\n    return -n * FACTOR",
        pool,
        "import torch\nclass Data(torch.utils.data.Dataset):\n    def __len__(self): return 2\n"
        "    def __getitem__(self, i): return torch.tensor(scale(i + 1))\n"
        "print([int(b) for b in torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context=context)])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(
        notebook, timeout=90, allow_errors=True, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    (error,) = [output.evalue for output in outputs if output.output_type == "error"]
    assert "1. func" in error and "def scale(n):" in error
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert printed.splitlines() == ["[2, 4]", "[-2, -4]", "[-2, -4]"]


HIDDEN_WRITES = """
    import dataclasses, random
    @dataclasses.dataclass
    class Options:
        rate: float = 0.1
    SETTINGS = Options()
    TABLE = {"rows": [1]}
    FLAG = 0
    RUN = {"pid": os.getpid(), "size": 1}
    DIE = [random.randint(0, 1)]
    def settings():
        return SETTINGS
    def read(name):
        return globals()[name]
    def is_own_pid():
        return RUN["pid"] == os.getpid()
    if __name__ == "__main__":
        settings().rate = 0.5
        exec("TABLE['rows'].append(2); FLAG = 3; DIE[0] = 7")
        with mp.Pool(1) as pool:
            TABLE["rows"].append("after the pool was made")
            print(*pool.map(read, ["SETTINGS", "TABLE", "FLAG"]), pool.apply(read, ["DIE"]) != [7], pool.apply(is_own_pid))
"""


def test_fix_mode_catches_up_on_writes_that_the_source_does_not_show(run, afresh):
    if afresh == "forkserver" and sys.version_info >= (3, 14):
        pytest.skip("there the pid is the fork server's")
    run(HIDDEN_WRITES, "--fix", method=afresh).printed("Options(rate=0.5) {'rows': [1, 2]} 3 True True")


@pytest.mark.parametrize(
    ("write", "read", "name"),
    [
        ("for row in ROWS: row['size'] = 2", "ROWS[0]['size']", "ROWS"),
        ("scale.factor = 2", "scale.factor", "scale.factor"),
        ("heapq.heappush(HEAP, 2)", "HEAP[0]", "HEAP"),
        ("parser.parse_args([], namespace=ARGS)", "getattr(ARGS, 'size', 1)", "ARGS"),
        pytest.param("numpy.copyto(ARRAY, 2)", "ARRAY[0]", "ARRAY", marks=pytest.mark.needs("numpy")),
    ],
)
def test_indirect_writes(run, write, read, name):
    source = f"""
        import argparse, heapq
        {"import numpy; ARRAY = numpy.ones(1, int)" if name == "ARRAY" else ""}
        ROWS, HEAP, ARGS = [{{"size": 1}}], [5], argparse.Namespace()
        (parser := argparse.ArgumentParser()).add_argument("--size", default=2)
        def scale(): pass
        scale.factor = 1
        def work():
            return {read}
        if __name__ == "__main__":
            {write}
            with mp.Pool(1) as pool:
                print(pool.apply(work))
    """
    run(source).said(f"1. {name} ", "program.py:11")
    run(source, "--fix").printed("2")


def test_tasks_behind_one_decorator_each_get_their_globals(run):
    run(
        """
        import functools
        FIRST = SECOND = int()
        def logged(function):
            return functools.wraps(function)(lambda: function())
        @logged
        def first(): return FIRST
        @logged
        def second(): return SECOND
        if __name__ == "__main__":
            FIRST, SECOND = 1, 2
            with mp.Pool(1) as pool:
                print(pool.apply(first), pool.apply(second))
        """,
        "--fix",
    ).printed("1 2")


def test_a_class_with_no_name_does_not_disturb_explain_mode(run):
    run("""
        Limits = type("Other", (), {"size": 1})
        def work():
            print(Limits.size > 0)
        if __name__ == "__main__":
            Limits.size = 2
            mp.Process(target=work).start()
    """).printed("True").quietly()


@pytest.mark.parametrize("flags", [(), ("--fix",)])
def test_what_each_process_fills_in_for_itself_is_left_alone(run, flags):
    run(
        """
        class Session:
            def __init__(self):
                self.owner = None
            def get(self):
                if self.owner is None:
                    self.owner = os.getpid()
                return self.owner
        def role():
            return "parent" if __name__ == "__main__" else "worker"
        SESSION, ROLES = Session(), [role()]
        OTHER = Session()
        MORE = [role()]
        def work():
            print(SESSION.get() == OTHER.get() == os.getpid(), *ROLES, *MORE)
        if __name__ == "__main__":
            SESSION.get(), OTHER.get()
            mp.Process(target=work).start()
        """,
        *flags,
    ).printed("True worker worker").quietly()
