"""Measures that run a program of their own."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import race

PROGRAMS = Path(__file__).parent / "programs"
RUN = ["-m", "spawnsafe", "run"]
CACHING = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def python(*arguments, cwd=PROGRAMS, variables=None):
    command = [sys.executable, "-W", "ignore", *map(str, arguments)]
    environment = CACHING | (variables or {})
    return subprocess.run(
        command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def command(*arguments, **options):
    return functools.partial(python, *arguments, **options)


def self_timed(*arguments, **options):
    return lambda: float(python(*arguments, **options))


def starting_up():
    timed = "import time; t = time.perf_counter(); import multiprocessing; {}print(time.perf_counter() - t)"
    ours, plain = timed.format("import spawnsafe; spawnsafe.install(); "), timed.format("")
    yield (
        "Import and `install()`",
        race(
            {"spawnsafe": self_timed("-c", ours), "`import multiprocessing` alone": self_timed("-c", plain)},
            25,
        ),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_many.py").write_text(
            "import multiprocessing, pytest\n@pytest.mark.parametrize('n', range(200))\ndef test(n): pass"
        )
        script, suite = ["test_many.py"], ["-m", "pytest", "-q"]
        yield (
            "`run`, a script that imports pytest",
            race({"spawnsafe": command(*RUN, *script, cwd=folder), "`python`": command(*script, cwd=folder)}),
        )
        yield (
            "`pytest --spawnsafe`, 200 tests",
            race(
                {
                    "spawnsafe": command(*suite, "--spawnsafe", cwd=folder),
                    "`pytest`": command(*suite, cwd=folder),
                },
                5,
            ),
        )


def write_project(folder, modules, under_guard):
    """Each module has constants, a class and ten functions, all of which the worker's code can reach."""
    for number in range(modules):
        functions = "".join(f"def f{n}(x):\n    return TABLE.get(x, LIMIT) + {n}\n" for n in range(10))
        step = " + ".join(f"f{n}(x)" for n in range(10))
        Path(folder, f"part{number}.py").write_text(
            f"LIMIT = 3\nTABLE = {{1: 2}}\n{functions}"
            f"class Step:\n    scale = 2\n    def apply(self, x):\n        return self.scale * ({step})\n"
        )
    imports = "".join(f"import part{number}\n" for number in range(modules))
    steps = ", ".join(f"part{number}.Step()" for number in range(modules))
    Path(folder, "project.py").write_text(
        f"{imports}def work():\n    return [step.apply(1) for step in [{steps}]]\n"
    )
    source = (PROGRAMS / "starts.py").read_text()
    Path(folder, "starts.py").write_text(
        source.replace("    first = ", f"    {under_guard or 'pass'}\n    first = ")
    )


def workers():
    for modules, extra, what in (
        (0, "", "a small script"),
        (0, "UNNAMED = bytearray(1 << 30)", "a 1 GB global that no worker names"),
        (200, "", "200 modules"),
        (200, "project.part0.LIMIT = 4", "200 modules and a changed global"),
        (2000, "", "2,000 modules"),
    ):
        with tempfile.TemporaryDirectory() as folder:
            write_project(folder, modules, extra)
            for which in ("later",) if modules > 200 else ("first",) if extra else ("later", "first"):
                program = "starts.py", which
                times = race(
                    {
                        "explain": self_timed(*RUN, *program, cwd=folder),
                        "fix": self_timed(*RUN, "--fix", *program, cwd=folder),
                        "plain": self_timed(*program, cwd=folder),
                    },
                    3 if extra or modules > 200 else 7,
                )
                for mode in ("explain", "fix"):
                    yield (
                        f"Start and join, {which} worker, {what}, {mode} mode",
                        {"spawnsafe": times[mode], "plain spawn": times["plain"]},
                    )


def real_package():
    with tempfile.TemporaryDirectory() as folder:
        write_project(folder, 0, "")
        Path(folder, "project.py").write_text("import networkx\ndef work():\n    networkx.path_graph(5)\n")
        ours = [*RUN, "--package", "networkx"]
        modes = {"explain": ours, "fix": [*ours, "--fix"], "plain": []}
        times = race(
            {mode: self_timed(*words, "starts.py", "first", cwd=folder) for mode, words in modes.items()}, 3
        )
        for mode in ("explain", "fix"):
            yield (
                f"Start and join, first worker, NetworkX as the program, {mode} mode",
                {"spawnsafe": times[mode], "plain spawn": times["plain"]},
            )


def small_tasks():
    modes = {"explain": RUN, "fix": [*RUN, "--fix"], "plain": []}
    for route in ("Pool", "executor", "Pipe"):
        times = race({mode: self_timed(*words, "small_tasks.py", route) for mode, words in modes.items()}, 21)
        for mode in ("explain", "fix"):
            yield (
                f"{route}, the script's own function and dataclass, {mode} mode",
                {"spawnsafe": times[mode], "plain Python": times["plain"]},
            )


SHAPES = {
    "paths": "a million tuples",
    "dicts": "a million dicts",
    "objects": "300,000 instances",
    "frame": "a DataFrame of a million rows",
    "tensors": "20,000 small tensors",
    "object frame": "a DataFrame of a million string objects",
    "table": "an Arrow table of a million rows",
    "arrays": "100,000 small arrays",
    "annotations": "140,000 nested annotations with shared entries",
    "tokenizer": "a tokenizer of 250,000 words",
}


def shapes():
    for shape, what in SHAPES.items():
        runs = {"spawnsafe": [*RUN, "--fix", "--fast", "shapes.py", "spawn"], "fork": ["shapes.py", "fork"]}
        results = {name: json.loads(python(*words, shape)) for name, words in runs.items()}
        assert len({result["total"] for result in results.values()}) == 1
        what = f"DataLoader with `--fix`, {what}"
        yield f"{what}: later epochs", {name: min(result["seconds"][1:]) for name, result in results.items()}
        yield f"{what}: worker memory", {name: result["megabytes"] for name, result in results.items()}, "MB"


def spares():
    with tempfile.TemporaryDirectory() as folder:
        (installed := Path(folder, "site-packages")).mkdir()
        (installed / "threaded.py").write_text(
            "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"
        )
        path = {"PYTHONPATH": os.pathsep.join(filter(None, [str(installed), os.environ.get("PYTHONPATH")]))}
        runs = {"spawnsafe": [*RUN, "--fast", "rounds.py"], "spawn": ["rounds.py"]}
        yield (
            "Pool of 2 that imports torch, no template, 5 s after the last",
            {name: float(python(*words, variables=path)) for name, words in runs.items()},
        )


def loader():
    for megabytes in (16, 512):
        runs = {
            "spawnsafe": [*RUN, "--fast", "loader.py", "spawn"],
            "spawn": ["loader.py", "spawn"],
            "preloaded fork server": ["loader.py", "preloaded"],
            "fork": ["loader.py", "fork"],
        }
        if megabytes == 16:
            runs["with `--fix` too"] = [*RUN, "--fix", "--fast", "loader.py", "spawn"]
        results, whole = {}, {}
        for name, words in runs.items():
            began = time.perf_counter()
            results[name] = json.loads(python(*words, "array", megabytes))
            whole[name] = time.perf_counter() - began
        assert len({result["total"] for result in results.values()}) == 1
        what = f"DataLoader, {megabytes} MB array"
        yield f"{what}: whole program", whole
        yield f"{what}: first epoch", {name: result["seconds"][0] for name, result in results.items()}
        yield f"{what}: later epochs", {name: min(result["seconds"][1:]) for name, result in results.items()}
        yield f"{what}: worker memory", {name: result["megabytes"] for name, result in results.items()}, "MB"


def untuned():
    def three_ways(program, *words):
        return {
            "spawnsafe": [*RUN, "--fast", program, "spawn", *words],
            "spawn": [program, "spawn", *words],
            "fork": [program, "fork", *words],
        }

    runs = three_ways("loader.py", "tensors", 256)
    results = {name: json.loads(python(*run)) for name, run in runs.items()}
    yield (
        "DataLoader, 256 MB of tensors: later epochs",
        {name: min(result["seconds"][1:]) for name, result in results.items()},
    )
    for what, word in (
        ("Pool of 4, 256 MB initializer argument", "pool"),
        ("One empty Process", "one"),
        ("Ten empty Processes", "ten"),
    ):
        yield (
            what,
            race({name: self_timed(*run) for name, run in three_ways("plain_workers.py", word).items()}, 3),
        )
