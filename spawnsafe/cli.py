"""The command line. It is parsed by hand, as everything after the script belongs to the script."""

from __future__ import annotations

import os
import sys

from spawnsafe import api, default_method, runner
from spawnsafe.system import commands, hash_seed, settings, variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

USAGE = """\
usage: spawnsafe run [--fix] [--fast] [--no-inherit] [--package NAME] [--start-method METHOD]
                     [--report FILE] (SCRIPT | COMMAND | -m MODULE) [ARG ...]

Runs a Python program, and explains what cannot be moved between its processes.
COMMAND is looked for on PATH. The options also reach each Python that the program starts.

  --fix                  repair what can be repaired, so that it runs as under fork
  --fast                 start spawned workers faster, and let them share large arrays
  --no-inherit           let workers keep what their own import of the program defines
  --package NAME         count this installed package as the program's own; may be repeated
  --start-method METHOD  spawn, forkserver or fork, unless the program chooses for itself
  --report FILE          also write every process's findings to FILE, as JSON lines

Where the command line is not yours, set SPAWNSAFE to explain, fix, fast or fix,fast.
"""


def _say(message: str) -> None:
    from spawnsafe.report.text import escape

    print(f"spawnsafe: {escape(message)}", file=sys.stderr)


def _stop(message: str) -> NoReturn:
    _say(message)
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


def _set_mode(options: dict[str, str]) -> None:
    """Adds the options to whatever SPAWNSAFE asks for, here and in the program's subprocesses."""
    if (method := options.get("start-method")) is not None:
        try:
            default_method.change(method)
        except ValueError as problem:
            _stop(str(problem))
    settings.from_outside = True
    settings.cli_flags = tuple(flag for flag in variables.FLAGS if flag in (*options, *settings.cli_flags))
    if "report" in options:
        settings.report_file = _start_report(options["report"])
    api.install(packages=options.get("package", "").split())
    variables.pass_on(method)


def _run_command(command: list[str]) -> NoReturn:
    """Hands over to a command from PATH, whose Python finds the mode in the environment."""
    if python := commands.other_python(command[0]):
        _say(f"{command[0]} runs on {python}, and is covered only if spawnsafe is installed there too")
    try:
        commands.become(command, hash_seed.with_known_seed() if settings.fix else os.environ)
    except OSError as error:
        _stop(f"cannot run '{command[0]}': {error.strerror}")


def main(arguments: list[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] != ["run"]:
        _parse(words)
        _stop("the command is 'spawnsafe run SCRIPT'; see 'spawnsafe --help'")
    options, command = _parse(words[1:])
    if not command:
        _stop("name a script, a command, or a module after -m; see 'spawnsafe --help'")
    if "module" not in options and (found := commands.find(command[0])):
        _set_mode(options)
        _run_command([found, *command[1:]])
    if "fix" in options and arguments is None:
        hash_seed.restart_with_known_seed()
    try:
        program = runner.find_module(command) if "module" in options else runner.find_script(command)
    except runner.NotFound as problem:
        _stop(str(problem))
    _set_mode(options)
    program.run()
