"""What a worker's own code has assigned is never put back, whichever code arrives after it."""

import itertools

import pytest

from .tools import in_both_modes

# Each holder's top level, the body of its setter, and the expression that reads it.
HOLDERS = {
    "global": ("{0} = None", "global {0}; {0} = value", "{0}"),
    "item": ("{0} = {{'it': None}}; {0}_alias = {0}", "{0}['it'] = value", "{0}_alias['it']"),
    "attribute": ("class {0}: it = None", "{0}.it = value", "{0}.it"),
    "setattr": ("config.{0} = None", "for name in ['{0}']: setattr(config, name, value)", "config.{0}"),
    "closure": ("{0}_put, {0}_take = cell()", "{0}_put(value)", "{0}_take()"),
}
# How each value is made from a word, and how the word is read back.
VALUES = {
    "connection": ("sqlite3.connect(word)", ".execute('pragma database_list').fetchone()[2][-6:]"),
    "word": ("word", ""),
    "same": ("'worker'", ""),
}
TOP = """
import config, sqlite3
def cell():
    held = None
    def put(value):
        nonlocal held
        held = value
    return put, lambda: held
"""


def initializing(context):
    """The parent and then the initializer set each holder to each value. A later task could do so too."""
    source, names = TOP, []
    for holder, value in itertools.product(HOLDERS, VALUES):
        names.append(name := f"{holder}_{value}")
        (top, store, read), (make, show) = (each.format(name) for each in HOLDERS[holder]), VALUES[value]
        source += f"{top}\ndef set_{name}(word):\n    value = {make}\n    {store}\n"
        source += f"def get_{name}():\n    return {read}{show}\n"
    return f"""{source}
def set_all(word):
    {"; ".join(f"set_{name}(word)" for name in names)}
def get_all(again=False):
    if again:
        set_all("again")
    return {{{", ".join(f"get_{name}()" for name in names)}}}
if __name__ == "__main__":
    set_all("parent")
    with {context}.Pool(1, set_all, ["worker"]) as pool:
        print(*pool.apply(get_all))
"""


@in_both_modes
@pytest.mark.parametrize("context", ["mp", "mp.get_context('spawn')"])
def test_what_an_initializer_sets_wins(run, context, flags):
    run.write("", "config.py")
    run(initializing(context), *flags).printed("worker")


def test_a_flag_that_an_initializer_raises_stays_raised(run):
    source = """
        import sqlite3
        DB, READY = None, False
        def connect(name):
            global DB, READY
            DB, READY = sqlite3.connect(name), True
        def work():
            if not READY:
                connect("late")
            return DB.execute("pragma database_list").fetchone()[2][-4:]
        if __name__ == "__main__":
            connect("main")
            with mp.Pool(1, connect, ["init"]) as pool:
                print(pool.apply(work))
    """
    run(source, "--fix").printed("init")


def test_what_a_hook_restores_while_the_process_loads_is_kept(run):
    source = """
        SEEN, RANK = {}, None
        class Unit:
            known = {}
            def __new__(cls, name):
                return cls.known.setdefault(name, super().__new__(cls))
            def __reduce__(self):
                return Unit, ("metre",)
        class Job:
            def __getstate__(self):
                return dict(SEEN), RANK
            def __setstate__(self, state):
                global RANK
                SEEN.update(state[0])
                RANK = state[1]
            def __call__(self, unit):
                print(SEEN, RANK, unit is Unit("metre"))
        if __name__ == "__main__":
            SEEN["a"], RANK = 1, 3
            (worker := mp.get_context("spawn").Process(target=Job(), args=(Unit("metre"),))).start()
            worker.join()
    """
    run(source, "--fix").printed("{'a': 1} 3 True")
