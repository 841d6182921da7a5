"""Puts pieces into the files of one program, which takes its start method as its first argument."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent, indent

# For each home: its file, and what the script calls it.
HOMES = {
    "script": ("program.py", ""),
    "module": ("helper.py", "helper."),
    "submodule": ("package/inner.py", "package.inner."),
    "late module": ("late.py", "late."),
}

# Each defines `launch()`, which returns what `report()` gives in a worker.
ROUTES = {
    "Process": """
        def send(pipe):
            pipe.send(report())
        def launch():
            return support.ask(lambda pipe: mp.Process(target=send, args=(pipe,)))
    """,
    "subclass": """
        class Worker(mp.Process):
            def __init__(self, pipe):
                super().__init__()
                self.pipe = pipe
            def run(self):
                self.pipe.send(report())
        def launch():
            return support.ask(Worker)
    """,
    "Pool": """
        def launch():
            with mp.Pool(1) as pool:
                lines = pool.apply(report)
                pool.close()
                pool.join()
            return lines
    """,
    "executor": """
        def launch():
            with concurrent.futures.ProcessPoolExecutor(1) as executor:
                executor.submit(int).result()
                return executor.submit(report).result()
    """,
    "nested": """
        def inner(pipe):
            pipe.send(report())
        def outer(pipe):
            pipe.send(support.ask(lambda pipe: mp.Process(target=inner, args=(pipe,))))
        def launch():
            return support.ask(lambda pipe: mp.Process(target=outer, args=(pipe,)))
    """,
    "queue": """
        def serve(tasks, pipe):
            pipe.send(tasks.get()())
        def launch():
            tasks = mp.Queue()
            return support.ask(
                lambda pipe: mp.Process(target=serve, args=(tasks, pipe)), then=lambda: tasks.put(report)
            )
    """,
    "cloudpickle": """
        def unwrap(wrapper, pipe):
            pipe.send(wrapper.function())
        def launch():
            return support.ask(lambda pipe: mp.Process(target=unwrap, args=(support.Wrapper(report), pipe)))
    """,
}


@dataclass
class Piece:
    label: str
    home: str
    definition: str  # the top level of its home
    change: str  # what the parent runs before it starts the worker
    reading: str  # an expression of the script's, which the worker evaluates
    aftermath: str = ""  # one that the parent evaluates once the worker has ended
    under_guard: bool = False  # or else the change is made in a function
    variable: str = ""  # the global of the script's that the change may rebind
    may_stop: bool = False


def function(name, *statements):
    return f"def {name}():\n" + indent("\n".join(filter(None, statements)) or "pass", "    ")


def assemble(pieces, route, imports):
    """The program's sources, by file name."""
    header = f"import concurrent.futures, multiprocessing as mp, sys, support\n{imports}"
    files = {name: [header] for name, _ in HOMES.values()}
    script, guard, readings, afterwards = files["program.py"], [], [], []
    script.append("import helper, package.inner")
    for number, piece in enumerate(pieces):
        late = "import late" if piece.home == "late module" else ""
        files[HOMES[piece.home][0]].append(f"# {piece.label}\n{piece.definition}")
        script.append(function(f"read_{number}", late, f"return {piece.reading}"))
        readings.append(f"    ({piece.label!r}, support.attempt(read_{number})),")
        if piece.under_guard and not late:
            guard.append(piece.change)
        else:
            declaration = piece.variable and f"global {piece.variable}"
            script.append(function(f"change_{number}", declaration, late, piece.change))
            guard.append(f"change_{number}()")
        if piece.aftermath:
            script.append(function(f"after_{number}", late, f"return {piece.aftermath}"))
            afterwards.append(f"print({piece.label!r}, 'afterwards', after_{number}())")
    script += [function("report", "return [", *readings, "]"), dedent(ROUTES[route])]
    guard = ["mp.set_start_method(sys.argv[1])", *guard, "support.show(launch())", *afterwards]
    script.append('if __name__ == "__main__":\n' + indent("\n".join(guard), "    "))
    return {name: "\n\n".join(parts) + "\n" for name, parts in files.items()} | {
        "package/__init__.py": "",
        "support.py": Path(__file__).with_name("support.py").read_text(encoding="utf-8"),
    }
