"""The command line. It is parsed by hand, as everything after the script belongs to the script."""

from __future__ import annotations

import multiprocessing
import os
import sys

from spawnsafe import api, runner
from spawnsafe.system import hash_seed, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

USAGE = """\
usage: spawnsafe run [--fix] [--fast] [--no-inherit] [--package NAME] [--start-method METHOD]
                     [--report FILE] (SCRIPT | -m MODULE) [ARG ...]

Runs a Python program, and explains what cannot be moved between its processes.

  --fix                  repair what can be repaired, so that it runs as under fork
  --fast                 start spawned workers faster, and let them share large arrays
  --no-inherit           let workers keep what their own import of the program defines
  --package NAME         count this installed package as the program's own; may be repeated
  --start-method METHOD  spawn, forkserver or fork, unless the program chooses for itself
  --report FILE          also write every process's findings to FILE, as JSON lines
"""


def _stop(message: str) -> NoReturn:
    from spawnsafe.report.text import escape

    print(f"spawnsafe: {escape(message)}", file=sys.stderr)
    raise SystemExit(2)


def _parse(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The options, and the program's own command line."""
    options: dict[str, str] = {}
    while words and words[0].startswith("-") and words[0] != "-":
        word = words.pop(0)
        name, has_value, value = word.partition("=")
        if word in ("-h", "--help"):
            print(USAGE, end="")
            raise SystemExit(0)
        if word == "--":
            break
        if word in ("--fix", "--fast", "--no-inherit"):
            options[word[2:]] = ""
        elif word == "-m":
            options["module"] = ""
            break
        elif name not in ("--start-method", "--report", "--package"):
            _stop(f"unknown option {word}; see 'spawnsafe --help'")
        elif not has_value and not words:
            _stop(f"{name} needs a value")
        elif name == "--package":
            options["package"] = f"{options.get('package', '')} {value if has_value else words.pop(0)}"
        else:
            options[name[2:]] = value if has_value else words.pop(0)
    return options, words


def _start_report(path: str) -> str:
    """Empties the report file, unless this is one of torchrun's ranks.

    If it cannot, the program still runs.
    """
    path = os.path.abspath(path)
    try:
        open(path, "a" if "LOCAL_RANK" in os.environ else "w").close()
    except OSError as error:
        from spawnsafe.report.publish import cannot_write

        cannot_write(path, error)
    return path


def main(arguments: list[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] != ["run"]:
        _parse(words)
        _stop("the command is 'spawnsafe run SCRIPT'; see 'spawnsafe --help'")
    options, command = _parse(words[1:])
    if not command:
        _stop("name a script, or a module after -m; see 'spawnsafe --help'")
    if "fix" in options and arguments is None:
        hash_seed.restart_with_known_seed()
    if "start-method" in options:
        method, methods = options["start-method"], sorted(multiprocessing.get_all_start_methods())
        if method not in methods:
            _stop(f"the start method must be one of {', '.join(methods)}, not '{method}'")
        api.prefer_start_method(method)
    try:
        program = runner.find_module(command) if "module" in options else runner.find_script(command)
    except runner.NotFound as problem:
        _stop(str(problem))
    settings.note_threads, settings.cli_flags = True, tuple(options.keys() & {"fix", "fast", "no-inherit"})
    if "report" in options:
        settings.report_file = _start_report(options["report"])
    api.install(packages=options.get("package", "").split())
    program.run()
