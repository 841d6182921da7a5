"""In fix mode the program's modules hold the parent's values, however they came to differ."""

import pytest

from .tools import in_both_modes, place, script

CONFIG = "\nLIMIT = 1\nOPTIONS = {'depth': 1}\nclass Defaults:\n    size = 1\n"

# The top level, what the main guard does, and what the worker returns: 2, if it has inherited.
CHANGES = {
    "under the guard": ("", "width = 2", "width if 'width' in globals() else 1"),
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
    "by a method": ("class C:\n    n = 1\n    def load(self): self.n = 2\nCFG = C()", "CFG.load()", "CFG.n"),
    "by a helper": ("CFG = {'n': 1}\ndef grow(table): table['n'] = 2", "grow(CFG)", "CFG['n']"),
    "through a getter": ("CFG = {'n': 1}\ndef settings(): return CFG", "settings()['n'] = 2", "CFG['n']"),
    "by exec": ("TABLE = {'rows': [1]}", "exec('TABLE[\"rows\"].append(2)')", "TABLE['rows'][-1]"),
    "patched function": ("def one(): return 1\ndef two(): return 2", "one = two", "one()"),
    "held as a default": (
        "CFG = {'n': 1}\ndef get(table=CFG): return table['n'] * len(CFG)",
        "CFG['n'] = 2",
        "get()",
    ),
    "class under another name": ("Limits = type('Other', (), {'size': 1})", "Limits.size = 2", "Limits.size"),
    "thread-local": ("LOCAL = threading.local()\nLOCAL.size = 1", "LOCAL.size = 2", "LOCAL.size"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_fix_mode_carries_a_change(run, afresh, change):
    run.write(CONFIG, "config.py")
    run(script(*CHANGES[change]), "--fix", method=afresh).printed("2")


@pytest.mark.parametrize("change", CHANGES)
def test_explain_mode_warns_of_a_change_and_leaves_it(run, change):
    run.write(CONFIG, "config.py")
    run(script(*CHANGES[change])).printed("1").said("TransferWarning", ".py:")


def test_a_global_that_only_the_guard_defines_is_named_beside_the_error(run):
    source = script("", "width = 2", "width")
    run(source).stopped("NameError", "1. width ", place(source, "width = 2"))


@pytest.mark.parametrize(
    ("top", "guard", "result"),
    [
        ("LEGACY = 1", "del LEGACY", "'LEGACY' in globals()"),
        ("import config", "del config.LIMIT", "hasattr(config, 'LIMIT')"),
        ("from config import Defaults", "del Defaults.size", "hasattr(Defaults, 'size')"),
        ("from config import OPTIONS", "del OPTIONS['depth']", "'depth' in OPTIONS"),
        ("def scale(): pass\nscale.factor = 1", "del scale.factor", "hasattr(scale, 'factor')"),
    ],
    ids=["global", "module's global", "class attribute", "item", "function attribute"],
)
def test_what_the_parent_deleted_is_gone(run, top, guard, result):
    run.write(CONFIG, "config.py")
    run(script(top, guard, result), "--fix").printed("False")


DEFINITIONS = """
    def search(depth=1): "Search in {language}"
    def one(): return 1
    def two(): return 2
    class Plain:
        def kind(self): return "plain"
    class Fancy:
        def kind(self): return "fancy"
    class Agent(Plain): "An agent"
    def tool(): "A tool"
"""


def test_what_the_parent_changed_in_a_definition_arrives(run):
    run.write(DEFINITIONS, "config.py")
    guard = """
        config.search.__defaults__, config.one.__code__ = None, config.two.__code__
        config.tool.__doc__, Agent.__doc__, Agent.__name__, Agent.__bases__ = "a", "b", "c", (config.Fancy,)
        def annotated():
            def late(size: int): pass
            return late
        LATE = annotated()
    """
    result = "config.search.__defaults__, config.one(), config.tool.__doc__, Agent.__doc__, Agent.__name__"
    source = script(
        "import config\nfrom config import Agent", guard, f"{result}, Agent().kind(), LATE.__annotations__"
    )
    run(source, "--fix").printed("(None, 2, 'a', 'b', 'c', 'fancy', {'size': <class 'int'>})")


def test_constants_that_are_tested_with_is_keep_their_identity(run):
    top = """
        import argparse, math
        PARSER, SIZE, UNSET, GAP, OPTIONS = argparse.ArgumentParser(), (8, 8), "not set", float("nan"), {}
    """
    guard = """
        PARSER.add_argument("--a", default=argparse.SUPPRESS)
        OPTIONS.update(a=SIZE, b=UNSET, c=[GAP, math.nan])
    """
    result = "vars(PARSER.parse_args([])), OPTIONS['a'] is SIZE, OPTIONS['b'] is UNSET"
    result += ", OPTIONS['c'] == [GAP, math.nan]"
    run(script(top, guard, result), "--fix").printed("({}, True, True, True)")


def test_state_that_pickle_would_drop_arrives(run):
    top = "import queue\nRAW, FREE = bytearray(4), queue.SimpleQueue()\nVIEW = None"
    guard = """
        VIEW = memoryview(RAW)[2:]
        FREE.put(0), FREE.put(1), FREE.get()
        ERROR = KeyError()
        ERROR.__cause__ = OSError()
    """
    result = "VIEW.__setitem__(0, 7), list(RAW), FREE.get_nowait(), FREE.empty(), ERROR.__cause__"
    run(script(top, guard, result), "--fix").printed("(None, [0, 0, 7, 0], 1, True, OSError())")


@pytest.mark.needs("torch")
def test_a_gradient_arrives(run):
    top = "import torch\nWEIGHT = torch.nn.Parameter(torch.ones(1))"
    run(script(top, "WEIGHT.grad = torch.full((1,), 2.0)", "WEIGHT.grad.item()"), "--fix").printed("2.0")


def test_a_module_that_only_the_parent_can_find_or_has_made_can_be_imported(run):
    run.write("\nLIMIT = 1", "plugins/extra.py")
    guard = """
        sys.path.append("plugins")
        __import__("extra").LIMIT = 2
        sys.path.pop()
        made = sys.modules["made"] = type(sys)("made")
        made.LIMIT = 3
    """
    run(script("", guard, "__import__('extra').LIMIT, __import__('made').LIMIT"), "--fix").printed("(2, 3)")


def test_reading_a_global_that_the_parent_deleted_raises(run):
    assert run(script("LEGACY = 1", "del LEGACY", "LEGACY"), "--fix").said("NameError").code != 0


def test_what_the_parent_deleted_from_a_modules_function_is_gone(run):
    run.write("\ndef scale(*, size=1): pass\nscale.factor = 1", "config.py")
    guard = "del config.scale.factor, config.scale.__kwdefaults__['size']"
    result = "hasattr(config.scale, 'factor'), config.scale.__kwdefaults__"
    run(script("import config", guard, result), "--fix").printed("(False, {})")


@pytest.mark.parametrize(
    "drawn",
    ["os.getpid()", "time.time_ns()", "random.sample(range(99), 99)", "list(set(map(str, range(99))))"],
)
def test_a_value_drawn_at_import_is_the_parents(run, afresh, drawn):
    source = script(f"import random\nDRAWN = {drawn}", "", "DRAWN", "print(in_pool() == DRAWN)")
    run(source, "--fix", method=afresh).printed("True")


def test_a_value_that_depends_on_the_modules_name_is_the_parents(run):
    top = "ROLES = ['parent' if __name__ == '__main__' else 'worker']"
    run(script(top, "", "ROLES"), "--fix").printed("['parent']")


def test_plain_data_filled_in_on_demand_is_the_parents(run):
    top = """
        OWNER = None
        def owner():
            global OWNER
            if OWNER is None:
                OWNER = os.getpid()
            return OWNER
    """
    run(script(top, "owner()", "owner()", "print(in_pool() == os.getpid())"), "--fix").printed("True")


@in_both_modes
def test_what_an_initializer_sets_wins(program, flags):
    program("initializer.py", *flags).printed("('worker', {'a': 2})")


def test_a_pool_inherits_as_of_its_start_and_keeps_its_own_changes(program, method):
    program("pool_timing.py", "--fix", method=method).printed(
        "['before', 100000] ['before', 100000, 100000]", "['before', 'after', 100000]"
    )


def test_each_process_inherits_as_of_its_own_start(program, afresh):
    program("sweep.py", "--fix", method=afresh).printed("[(0, [2, 0]), (1, [1]), (2, [1, 2])]")


def test_a_grandchild_inherits_from_its_own_parent(program, afresh):
    program("generations.py", "--fix", method=afresh).printed("['study', 0, 1, 2] 8", "['study', 0] 32")


def test_a_global_that_is_also_an_argument_stays_one_object(program, afresh):
    program("global_argument.py", "--fix", method=afresh).printed("True True True ['parent', 'worker']")


def test_a_name_imported_from_a_module_keeps_its_old_object(run):
    run.write(CONFIG, "config.py")
    guard = "OPTIONS['depth'] = 2\nconfig.OPTIONS = {}"
    source = script("import config\nfrom config import OPTIONS", guard, "OPTIONS, config.OPTIONS")
    run(source, "--fix").printed("({'depth': 2}, {})")


def test_patched_descriptors(program):
    program("descriptors.py", "--fix").printed("('focal', 3.5) ('loss', 5)")


def test_a_cyclic_graph_with_a_weak_registry(program):
    program("weak_graph.py", "--fix").printed("['dog', 'animal', 'entity'] True")


def test_a_managers_server_inherits(program):
    program("manager.py", "--fix").printed("9.0 7.0 10.0")


def test_tasks_behind_one_decorator_each_get_their_globals(program):
    program("decorated_tasks.py", "--fix").printed("1 2")


SHARED = """
    DONE = mp.Value("i", 0)
    def work(number):
        with DONE.get_lock():
            DONE.value += number
    if __name__ == "__main__":
        with mp.Pool(2) as pool:
            pool.map(work, range(5))
        print(DONE.value)
"""


def test_a_module_level_primitive_is_shared(run, afresh):
    run(SHARED, "--fix", method=afresh).printed("10")


def test_explain_mode_warns_that_a_module_level_primitive_is_not_shared(run, afresh):
    run(SHARED, method=afresh).printed("0").said("DONE", "program.py:2")


@pytest.mark.needs("torch")
def test_an_inherited_tensor_is_a_private_copy(run):
    source = script(
        "import torch",
        "weights = torch.tensor(5)",
        "weights.add_(1).item()",
        "print(in_pool(), weights.item())",
    )
    run(source, "--fix").printed("6 5")


def test_a_closed_stream_in_place_of_stdout_arrives_closed(run):
    source = """
        import io
        def work():
            sys.exit(0 if sys.stdout.closed else 3)
        if __name__ == "__main__":
            sys.stdout = io.StringIO()
            sys.stdout.close()
            (worker := mp.Process(target=work)).start()
            worker.join()
            sys.stdout = sys.__stdout__
            print(worker.exitcode)
    """
    run(source, "--fix").printed("0")


def test_a_class_with_annotations_is_changed_only_through_its_attributes(run, afresh):
    run(
        """
        class Early:
            size: int = 1
        def work():
            print(Early.size, Early.__module__ == __name__, Late.__annotations__["part"] is Late.Part)
        if __name__ == "__main__":
            class Late:
                class Part: pass
                part: Part
            Early.size = 2
            mp.Process(target=work).start()
        """,
        "--fix",
        method=afresh,
    ).printed("2 True True")


def test_a_constant_of_any_type_keeps_its_identity_inside_a_global(run):
    top = "END, MANY, RATE, LAST = b'the end', 10**6, 0.25, []"
    source = script(top, "LAST += END, MANY, RATE", "[a is b for a, b in zip(LAST, (END, MANY, RATE))]")
    run(source, "--fix").printed("[True, True, True]")


@pytest.mark.parametrize("top", ["", "LISTENER = socket.socket()"], ids=["parent's alone", "worker's too"])
def test_a_socket_keeps_its_timeout(run, top):
    guard = "LISTENER = socket.socket(); LISTENER.settimeout(3)"
    run(script(f"import socket\n{top}", guard, "LISTENER.gettimeout()"), "--fix").printed("3.0")


def test_what_the_main_guard_has_deleted_is_gone_in_a_grandchild_too(run):
    top = "LIMIT = 1\ndef read(): return LIMIT"
    run(script(top, "del LIMIT", "mp.Pool(1).apply(read)", "in_process()"), "--fix").said("NameError")
