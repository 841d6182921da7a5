"""Each row of the table of settings. The rows of one program share its runs."""

import json
import re
import sys
from pathlib import Path

import pytest

from spawnsafe.state.outside.library import SETTINGS

from ..tools import script

ROWS = {f"{setting.module}: {setting.name}": setting for setting in SETTINGS if setting.write}
SEEN = {
    "standard_rows.py": {
        "decimal: context": "0.6666",
        "warnings: filters": "raised UserWarning",
        "sys: recursion limit": 4321,
        "sys: integer digits": 5001,
        "sys: fake modules": ["stub", "raised ModuleNotFoundError"],
        "sys: module aliases": "observing",
        "sys: stream encodings": ["latin-1", "replace"],
        "gettext: translation": "HELLO",
        "locale: locale": True,
        "time: time zone": 11820,
        "os: umask": "0o640",
        "socket: default timeout": 77,
        "csv: field size limit": 200_000,
        "csv: dialects": ["a", "b"],
        "mimetypes: types": "application/x-shard",
        "sqlite3: adapters": "ticket",
        "sqlite3: converters": "ABC",
        "tempfile: temporary folder": "scratch",
        "copyreg: reducers": True,
        "logging: disabled levels": False,
        "logging: level names": "NOTICE",
        "logging: record factory": "job-7",
        "logging: class of loggers": "AuditLogger",
        "logging: captured warnings": "logging",
    },
    "stream_rows.py": {"sys: stdout": True, "sys: stderr": True},
    "torch_rows.py": {
        "torch: default dtype": "torch.float64",
        "torch: grad mode": False,
        "torch: inference mode": True,
        "torch: deterministic algorithms": True,
        "torch: matmul precision": "medium",
        "torch: anomaly detection": True,
        "torch: default device": "meta",
        "torch: print options": "tensor([0.33])",
        "torch: CPU autocast": True,
        "torch: hooks for all modules": 2,
        "torch: threads": 7,
        "torch.multiprocessing: sharing strategy": "file_system",
        "torch.distributed: rank": [0, 1],
    },
    "data_rows.py": {
        "numpy: error handling": "raised FloatingPointError",
        "numpy: print options": "[0.33]",
        "scipy.special: error handling": "raised SpecialFunctionError",
        "sklearn: configuration": True,
        "pandas: options": "0.333",
        "xarray: options": "outer",
        "matplotlib: colormaps": "signal",
        "matplotlib: rcParams": 42,
        "matplotlib: backend": "svg",
        "cv2: threads": 1,
    },
    "registry_rows.py": {
        "gymnasium: environments": 9,
        "omegaconf: resolvers": 8,
        "gin: bindings": 224,
        "yaml: tags": "ABC",
        "absl.flags: flags": 5,
        "django: setup": ["north", "ContentType"],
        "loguru: sinks": ["INFO step"],
    },
}
NEEDS = {
    "torch_rows.py": ["torch"],
    "data_rows.py": ["numpy", "pandas", "matplotlib", "cv2", "sklearn", "xarray"],
    "registry_rows.py": ["gin", "gymnasium", "omegaconf", "absl", "django", "loguru", "yaml"],
}
POSIX_ONLY = {"time: time zone", "os: umask"}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}

each_row = pytest.mark.parametrize(
    ("name", "row"),
    [
        pytest.param(
            name,
            row,
            id=row,
            marks=[pytest.mark.needs(*NEEDS.get(name, ())), *[pytest.mark.posix] * (row in POSIX_ONLY)],
        )
        for name, rows in SEEN.items()
        for row in rows
    ],
)


@pytest.fixture
def observe(run, shared):
    """What a worker of the program sees, and the run's stderr. Under fork, it runs without spawnsafe."""

    def observe(name, *flags, method="spawn"):
        if (key := (name, flags, method)) not in shared:
            run.write("observing.py", "observing.py")
            if method == "fork":
                launch = "\nmp.set_start_method('fork'); __import__('runpy').run_path({!r}, None, '__main__')"
                outcome = run.plainly(launch.format(run.write(name, name)), env=LOOPBACK)
            else:
                outcome = run(name, *flags, method=method, env=LOOPBACK)
            assert outcome.code == 0, outcome.err
            shared[key] = json.loads((run.folder / "seen.json").read_text()), outcome.err
        return shared[key]

    return observe


def test_every_row_is_tested():
    assert sorted(row for rows in SEEN.values() for row in rows) == sorted(ROWS)


@each_row
@pytest.mark.linux
def test_a_forked_worker_sees_the_setting(observe, name, row):
    assert observe(name, method="fork")[0][row] == SEEN[name][row]


@each_row
def test_fix_mode_carries_the_setting(observe, name, row):
    assert observe(name, "--fix")[0][row] == SEEN[name][row]


@pytest.mark.posix
@pytest.mark.parametrize("name", ["standard_rows.py", "stream_rows.py"])
def test_fix_mode_carries_settings_past_a_fork_server(observe, name):
    assert observe(name, "--fix", method="forkserver")[0] == SEEN[name]


@each_row
def test_explain_mode_warns_only_of_a_setting_that_changes_results(observe, name, row):
    setting, err = ROWS[row], observe(name)[1]
    is_lost = row != "time: time zone"  # which a spawned worker reads from TZ
    is_named = bool(re.search(rf"{re.escape(setting.module)}\W+{setting.name}   ", err))
    assert is_named == (setting.changes_results and is_lost), err


@each_row
def test_explain_mode_does_not_carry_the_setting(observe, name, row):
    """The system passes on TZ and the umask, and a default count of threads may be the same number."""
    if row not in POSIX_ONLY and not row.endswith("threads"):
        assert observe(name)[0][row] != SEEN[name][row]


@pytest.mark.needs("numpy")
def test_warning_filters_keep_their_order_when_a_category_is_imported_later(run):
    top = """
        import warnings
        def warn():
            from numpy.exceptions import ComplexWarning
            warnings.warn(ComplexWarning())
    """
    guard = """
        import numpy
        warnings.simplefilter("error", numpy.exceptions.ComplexWarning)
        warnings.simplefilter("ignore")
    """
    run(script(top, guard, "warn()"), "--fix").printed("None")


def test_the_manuals_table_is_the_real_one():
    page = (Path(__file__).parents[3] / "docs" / "settings.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `([\w.]+)` \| (.+?) \| (yes|no) \|$", page, re.MULTILINE)
    assert listed == [
        (each.module, each.name, "yes" if each.changes_results else "no") for each in ROWS.values()
    ]
