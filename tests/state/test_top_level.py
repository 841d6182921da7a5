"""A worker's import must not destroy again what the parent's has."""

import pytest

from .tools import in_both_modes, place, place_in, script

SAVE = "pathlib.Path('out/data.txt').write_text('saved')"
READ = "pathlib.Path('out/data.txt').read_text()"
HARMS = [
    pytest.param("open('out/data.txt', 'w').close()", id="open"),
    pytest.param("pathlib.Path('out/data.txt').write_text('new')", id="write_text"),
    pytest.param("os.close(os.open('out/data.txt', os.O_WRONLY | os.O_CREAT | os.O_TRUNC))", id="os.open"),
    pytest.param("pathlib.Path('out/data.txt').unlink(missing_ok=True)", id="unlink"),
    pytest.param("shutil.rmtree('out'); os.mkdir('out')", id="rmtree"),
    pytest.param("os.system('rm -f out/data.txt')", id="rm in a shell", marks=pytest.mark.posix),
    pytest.param("subprocess.run(['cp', __file__, 'out/data.txt'])", id="cp", marks=pytest.mark.posix),
    pytest.param("subprocess.run(['rm', '-f', 'out/data.txt'])", id="rm", marks=pytest.mark.posix),
]


def harmful(statement):
    return f"import pathlib, shutil, subprocess\nos.makedirs('out', exist_ok=True)\n{statement}\nAFTER = 1"


@pytest.mark.parametrize("statement", HARMS)
def test_fix_mode_does_not_repeat_the_harm(run, afresh, statement):
    source = script(harmful(statement), SAVE, f"{READ}, AFTER", f"print(in_pool(), {READ})")
    run(source, "--fix", method=afresh).printed("('saved', 1) saved")


@pytest.mark.parametrize("statement", HARMS)
def test_explain_mode_warns_of_the_harm(run, statement):
    source = script(harmful(statement), SAVE, "AFTER")
    run(source).printed("1").said("TransferWarning", place(source, statement))


def test_fix_mode_does_not_append_again(run, afresh):
    top = harmful("with open('out/data.txt', 'a') as log: log.write('header')")
    run(script(top, "", READ, f"print(in_pool(), {READ})"), "--fix", method=afresh).printed("header header")


def test_the_top_level_of_a_module_is_covered_too(run):
    run.write("\n" + harmful("shutil.rmtree('out'); os.mkdir('out')"), "workspace.py")
    run(script("import pathlib, workspace", SAVE, READ), "--fix").printed("saved")


def test_a_table_is_not_dropped_again(program, afresh):
    program("drops_table.py", "--fix", method=afresh).printed("[(1,)] [(1,)]")


def test_explain_mode_warns_of_a_dropped_table(program):
    program("drops_table.py").printed("[] []").said(place_in("drops_table.py", "DROP TABLE"))


def test_a_file_opened_at_the_top_level_is_shared(program, afresh):
    program("open_log.py", "--fix", method=afresh).printed("header before worker after saved")


def test_explain_mode_names_each_line_that_empties_a_file(program, afresh):
    lines = [place_in("open_log.py", text) for text in ('"w")', 'write_text("new")')]
    program("open_log.py", method=afresh).said(*lines, "empties")


@in_both_modes
def test_a_top_level_may_remove_what_it_has_just_made(run, flags):
    top = (
        "import tempfile\nwith tempfile.TemporaryDirectory() as folder:\n    open(f'{folder}/a', 'w').close()"
    )
    run(script(top, "", "1"), *flags).printed("1").quietly()


@in_both_modes
def test_a_task_may_overwrite_a_file(run, flags):
    source = script(
        harmful(""), SAVE, "pathlib.Path('out/data.txt').write_text('new')", f"in_pool(); print({READ})"
    )
    run(source, *flags).printed("new").quietly()


@pytest.mark.parametrize("flags", [(), ("--fix",), ("--fix", "--fast")], ids=["explain", "fix", "fast"])
def test_open_is_never_replaced(run, flags):
    top = """
        import builtins, io
        def look():
            assert type(builtins.open) is type(len) and builtins.open is io.open
        look()
    """
    run(script(top, "", "look()"), *flags).printed("None")


@pytest.mark.parametrize("flags", [(), ("--fix",)], ids=["explain", "fix"])
def test_the_programs_own_authorizer_stays(run, flags):
    run(
        """
        import sqlite3
        database = sqlite3.connect("data.db")
        database.execute("CREATE TABLE IF NOT EXISTS secrets AS SELECT 1 AS value")
        database.set_authorizer(lambda action, *rest: sqlite3.SQLITE_IGNORE * (action == sqlite3.SQLITE_READ))
        def read():
            print(database.execute("SELECT value FROM secrets").fetchall())
        if __name__ == "__main__":
            mp.Process(target=read).start()
        """,
        *flags,
    ).printed("[(None,)]")


@pytest.mark.parametrize(
    ("top", "guard"),
    [
        ("os.mkdir('out')", ""),
        ("open('once', 'x').close()", ""),
        ("open('input').close()", "os.remove('input')"),
        pytest.param(
            "import socket; socket.socket(socket.AF_UNIX).bind('door')", "", marks=pytest.mark.posix
        ),
    ],
    ids=["folder", "file", "removed", "address"],
)
def test_a_statement_that_fails_only_the_second_time_is_skipped(run, afresh, top, guard):
    (run.folder / "input").touch()
    source = script(f"{top}\nAFTER = 1", guard, "AFTER")
    run(source, "--fix", method=afresh).printed("1")


def test_the_names_of_such_a_statement_come_from_the_parent(run):
    run.write("\nOUT = os.mkdir('out') or 'out'\nclass Base: pass", "config.py")
    source = script("import config\nclass Job(config.Base): pass", "", "config.OUT, Job().__class__.__name__")
    run(source, "--fix").printed("('out', 'Job')").said("config.py:2", "FileExistsError")


def test_an_import_that_fails_in_the_parent_too_still_fails(run):
    run.write("\nKEY = open('missing').read()", "local.py")
    top = "try: from local import KEY\nexcept OSError: KEY = None"
    run(script(top, "", "KEY, 'local' in sys.modules"), "--fix").printed("(None, False)").quietly()


def test_any_other_failure_of_a_workers_import_is_raised(run):
    top = "if __name__ != '__main__': raise PermissionError('only in a worker')"
    run(script(top, "", "1"), "--fix").stopped("only in a worker")


def test_a_module_whose_input_the_parent_has_removed_still_defines_its_classes(run):
    (run.folder / "size").write_text("7")
    run.write("\nSIZE = int(open('size').read())\nclass Base: pass", "config.py")
    top = "import config, dataclasses\n@dataclasses.dataclass\nclass Job(config.Base): name: str = 'a'"
    run(script(top, "os.remove('size')", "Job(), config.SIZE"), "--fix").printed("(Job(name='a'), 7)")


def test_a_file_is_not_edited_in_place_again(run, afresh):
    (run.folder / "runs").write_text("0")
    top = "with open('runs', 'r+') as file: RUN = int(file.read()) + 1; file.seek(0); file.write(str(RUN))"
    source = script(top, "", "RUN", "print(in_pool(), open('runs').read())")
    run(source, "--fix", method=afresh).printed("1 1")


def test_a_map_of_such_a_file_is_of_the_real_one(run):
    (run.folder / "board").write_text("....")
    top = "import mmap\nwith open('board', 'r+b') as file: BOARD = mmap.mmap(file.fileno(), 0)"
    run(script(top, "", "BOARD.write(b'ab')", "in_pool(); print(BOARD[:])"), "--fix").printed("b'ab..'")


@pytest.mark.parametrize(
    "start",
    [
        "(thread := threading.Thread(target=reset)).start(); thread.join()",
        "with ThreadPoolExecutor() as threads: threads.submit(reset).result()",
    ],
    ids=["thread", "executor"],
)
def test_a_thread_of_the_top_level_does_not_repeat_the_harm(run, start):
    top = "from concurrent.futures import ThreadPoolExecutor\ndef reset(): open('out/data.txt', 'w').close()"
    source = script(harmful(f"{top}\n{start}"), SAVE, f"{READ}, AFTER")
    run(source, "--fix").printed("('saved', 1)").said(place(source, "def reset"))


@pytest.mark.parametrize("mode", ["ab", "r+b"])
def test_a_duplicate_of_its_descriptor_writes_to_the_real_file(run, mode):
    (run.folder / "log").touch()
    top = f"with open('log', {mode!r}) as file: FD = os.dup(file.fileno())"
    source = script(top, "", "os.write(FD, b'task')", "in_pool(); print(open('log').read())")
    run(source, "--fix").printed("task")


@pytest.mark.posix
def test_so_does_standard_error_once_it_is_sent_there(run):
    top = "with open('log', 'a') as file: os.dup2(file.fileno(), 2)"
    source = script(top, "", "os.write(2, b'task')", "in_pool(); print('task' in open('log').read())")
    run(source, "--fix").printed("True")


@pytest.mark.posix
def test_permissions_are_not_changed_back(run):
    top = "open('key', 'a').close()\nos.chmod('key', 0o644)"
    run(script(top, "os.chmod('key', 0o600)", "oct(os.stat('key').st_mode)[-3:]"), "--fix").printed("600")


@pytest.mark.posix
def test_a_link_that_leads_nowhere_is_not_replaced(run):
    top = "def point(to):\n    if os.path.islink('last'): os.remove('last')\n    os.symlink(to, 'last')"
    run(script(f"{top}\npoint('a')", "point('b')", "os.readlink('last')"), "--fix").printed("b")


@in_both_modes
def test_a_folder_that_each_import_makes_is_reported_and_stays(run, flags):
    source = script("os.makedirs(f'runs/{time.time_ns():x}')", "", "len(os.listdir('runs'))")
    run(source, *flags).printed("2").said("a new folder", place(source, "makedirs"))
