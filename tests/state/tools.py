from pathlib import Path
from textwrap import dedent, indent

import pytest

PROGRAMS = Path(__file__).with_name("programs")

in_both_modes = pytest.mark.parametrize("flags", [(), ("--fix",)], ids=["explain", "fix"])

_LAUNCH = """
def in_pool(context=mp):
    with context.Pool(1) as pool:
        result = pool.apply(work)
        pool.close()
        pool.join()
    return result
def show():
    print(work())
def in_process():
    (worker := mp.Process(target=show)).start()
    worker.join()
"""


def script(top, guard, result, launch="print(in_pool())"):
    """A program from its top level, what its main guard does first, and what a worker returns."""
    top, body = dedent(top).strip(), indent(f"{dedent(guard).strip()}\n{launch}", "    ")
    return f"\n{top}\ndef work():\n    return {result}\n{_LAUNCH}\nif __name__ == '__main__':\n{body}\n"


def place(source, text, name="program.py"):
    """How a report names the one line that holds this text."""
    (number,) = [at for at, line in enumerate(source.split("\n"), 1) if text in line]
    return f"{name}:{number} "


def place_in(name, text):
    return place((PROGRAMS / name).read_text(encoding="utf-8"), text, name)
