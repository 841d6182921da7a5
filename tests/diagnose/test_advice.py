"""The advice in a report works as it is pasted."""

import re
import textwrap

import pytest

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
