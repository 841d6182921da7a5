"""The advice in a report works as it is pasted."""

import re
import textwrap

import pytest

from spawnsafe import check

ADVISED = """
    import sqlite3
    class Data:
        def __init__(self, path, timeout):
            self.where = path
            self.lock = threading.Lock()
            self.db = sqlite3.connect(path, timeout=timeout)
        def read(self):
            with self.lock:
                print(self.db.execute("select 1").fetchone())
    if __name__ == "__main__":
        (worker := mp.get_context("spawn").Process(target=Data(":memory:", 1).read)).start()
        worker.join()
"""


def test_the_advice_works_as_pasted(run):
    report = run(ADVISED).stopped().err
    decorator = re.search(r"fix    (@spawnsafe.picklable.*)", report)[1]
    method = textwrap.indent(
        "\n".join(re.search(r"fix    (@spawnsafe.per_process)\n +(.*)", report).groups()), " " * 8
    )
    line, replacement = re.search(r"in place of line (\d+): (.*)", report).groups()
    lines = ADVISED.splitlines()
    lines[int(line) - 1] = f"            {replacement}\n{method}"
    run.plainly("\n".join(lines).replace("class Data", f"{decorator}\n    class Data")).printed(
        "(1,)"
    ).quietly()


@pytest.mark.parametrize(
    ("body", "value", "place"),
    [
        (
            "(Exception):\n    def __init__(self, a, b): super().__init__(f'{a}{b}'); self.a = a\n    ADVICE",
            "Odd(1, 2)",
            "    ",
        ),
        (
            ":\n    def __init__(self): self.inner = 1"
            "\n    def __getattr__(self, name):\n        ADVICE\n        return getattr(self.inner, name)",
            "Odd()",
            "        ",
        ),
    ],
)
def test_the_advice_for_a_load_works_as_pasted(run, body, value, place):
    source = f"\nimport pickle\nclass Odd{body}\nodd = {value}\nodd.inner = 1\n"
    advice = run.plainly(
        source.replace("ADVICE", "pass") + "print(spawnsafe.check(odd).findings[0].advice)"
    ).out
    fixed = source.replace("ADVICE", advice.replace("\n", f"\n{place}"))
    run.plainly(fixed + "print(vars(pickle.loads(pickle.dumps(odd))) == vars(odd))").printed("True")


def test_picklable_works_as_pasted_when_the_culprit_is_first_met_elsewhere(run):
    source = """
        class Counter:
            def __init__(self):
                self.lock = threading.Lock()
        def work(locks, counter):
            print(locks[0] is counter.lock)
        if __name__ == "__main__":
            counter = Counter()
            mp.get_context("spawn").Process(target=work, args=([counter.lock], counter)).start()
    """
    run.plainly(source.replace("class", "@spawnsafe.picklable\n        class")).printed("True").quietly()


@pytest.mark.parametrize(
    ("wrong", "advised", "right"),
    [
        ("threading.Lock()", "multiprocessing.Lock()", None),
        ("threading.Condition()", "multiprocessing.Condition()", None),
        ("threading.Event()", "multiprocessing.Event()", None),
        ("queue.Queue()", "multiprocessing.Queue()", None),
        ("logging.Logger(name)", "logging.getLogger(name)", None),
        ("view", "list(view)", None),
        ("memoryview(b'a')", "bytes(view)", "bytes(memoryview(b'a'))"),
        ("future", "future.result()", None),
    ],
)
def test_the_replacement_that_is_advised_can_be_sent(run, wrong, advised, right):
    run(f"""
        import concurrent.futures, logging, multiprocessing, queue
        if __name__ == "__main__":
            name, view, future = "shop", {{1: 2}}.keys(), concurrent.futures.Future()
            future.set_result(1)
            print({advised!r} in spawnsafe.check([{wrong}]).findings[0].advice)
            (worker := mp.Process(target=id, args=[[{right or advised}]])).start()
            worker.join()
            print(worker.exitcode)
    """).printed("True", "0").quietly()


def test_a_name_that_names_nothing_is_not_blamed_on_a_decorator():
    reason = check(type("Nowhere", (), {"__module__": __name__})).findings[0].reason
    assert "has nothing called 'Nowhere'" in reason and "decorator" not in reason


def test_generated_code_is_located_where_the_program_stores_it(run):
    run.library(
        "formulas",
        """
        def compile_formula(text):
            exec(compile(f"def generated(x): return {text}", "<generated-1>", "exec"), names := {})
            return names["generated"]
        """,
    )
    run("""
        import formulas
        class Model:
            def __init__(self):
                self.rate = formulas.compile_formula("2 * x")
        mp.Pipe()[0].send(Model())
    """).stopped("item.rate", "from   program.py:5")


def test_a_hook_in_a_library_is_not_the_users_to_correct(run):
    run.library("blocks", "\nclass Block:\n    def __setstate__(self, state): raise KeyError('size')")
    outcome = run("""
        import blocks
        ours, theirs = mp.Pipe()
        (block := blocks.Block()).size = 1
        ours.send([block])
        theirs.recv()
    """).stopped("KeyError", "the library's own error")
    assert "correct the hook" not in outcome.err


def test_a_file_that_is_being_written_is_not_to_be_made_in_each_process(tmp_path):
    class Recorder:
        def __init__(self):
            self.log = open(tmp_path / "log", "w")

    with (recorder := Recorder()).log:
        advice = {found.path: found.advice for found in check(recorder).findings}["obj.log"]
    assert "per_process" not in advice and 'mode "a"' in advice
