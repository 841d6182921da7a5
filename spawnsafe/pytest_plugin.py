"""`pytest --spawnsafe[=fix]`. Without its options, the plugin does nothing."""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import ExitStack

import pytest

_SHARED_REPORT = "spawnsafe_report"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("spawnsafe")
    # Two flags rather than an optional value, which would swallow the path in `pytest --spawnsafe tests`.
    for flag, mode, text in (
        ("--spawnsafe", "explain", "explain what cannot be moved between processes"),
        ("--spawnsafe=explain", "explain", "the same"),
        ("--spawnsafe=fix", "fix", "also repair it"),
    ):
        group.addoption(flag, action="store_const", const=mode, dest="spawnsafe", help=text)
    group.addoption(
        "--spawnsafe-start-method",
        choices=("spawn", "forkserver", "fork"),
        help="the default start method; implies --spawnsafe",
    )


def pytest_configure(config: pytest.Config) -> None:
    mode, method = config.getoption("spawnsafe"), config.getoption("spawnsafe_start_method")
    if mode or method:
        config.pluginmanager.register(_Session(config, mode == "fix", method))


class _Session:
    def __init__(self, config: pytest.Config, fix: bool, method: str | None) -> None:
        from spawnsafe import api, default_method
        from spawnsafe.system import settings

        undo = ExitStack()
        config.add_cleanup(undo.close)
        if method:
            try:
                undo.callback(default_method.change(method))
            except ValueError as error:
                raise pytest.UsageError(f"spawnsafe: {error}") from None
        # Under xdist, each of its workers writes to the controller's file.
        self._report = getattr(config, "workerinput", {}).get(_SHARED_REPORT) or os.path.join(
            undo.enter_context(tempfile.TemporaryDirectory(prefix="spawnsafe-")), "report.jsonl"
        )
        undo.enter_context(api.install(fix=fix))
        settings.report_file = self._report

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: object) -> None:
        node.workerinput[_SHARED_REPORT] = self._report  # type: ignore[attr-defined]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from spawnsafe.report.text import escape

        rows = []
        if os.path.exists(self._report):
            with open(self._report, encoding="utf-8") as file:
                rows = [json.loads(line) for line in file]
        form = "{path}   {type_name}   {location}   ({outcome} by fix mode)"
        lines = dict.fromkeys(
            escape(form.format(**row | {"location": row["location"] or ""})) for row in rows
        )
        terminalreporter.section("spawnsafe")
        terminalreporter.line(f"spawnsafe: {len(lines) or 'no'} finding{'' if len(lines) == 1 else 's'}")
        for line in lines:
            terminalreporter.line(f"  {line}")
