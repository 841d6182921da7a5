"""A worker that has inherited leaves the parent's cleaning to the parent, and does its own."""

from textwrap import dedent

import pytest

from .tools import in_both_modes, script

OWNED = """
    import atexit, weakref
    OWNED = []
    def clean(paths=OWNED, remove=os.remove):
        while paths:
            remove(paths.pop())
    class Owner: pass
"""
CLEANERS = {
    "atexit": "atexit.register(clean)",
    "finalize": "OWNER = Owner()\nweakref.finalize(OWNER, clean, OWNED)",
    "util.Finalize": "import multiprocessing.util\nmp.util.Finalize(None, clean, exitpriority=0)",
    "__del__": "Owner.__del__ = lambda self, clean=clean: clean()\nOWNER = Owner()",
}


@pytest.mark.parametrize("cleaner", CLEANERS)
def test_only_the_parent_cleans_up_its_files(run, afresh, tmp_path, cleaner):
    guard = "open('owned', 'w').close()\nOWNED.append('owned')"
    launch = "print(in_pool(), os.path.exists('owned'))"
    source = script(dedent(OWNED) + CLEANERS[cleaner], guard, "OWNED", launch)
    run(source, "--fix", method=afresh).printed("['owned'] True")
    assert not (tmp_path / "owned").exists()


def test_a_folder_made_at_import_is_the_parents_and_outlives_the_worker(run, afresh):
    launch = "print(in_pool() == FOLDER.name, os.path.isdir(FOLDER.name))"
    source = script(
        "import tempfile\nFOLDER = tempfile.TemporaryDirectory(dir='.')", "", "FOLDER.name", launch
    )
    run(source, "--fix", method=afresh).printed("True True")


@in_both_modes
def test_a_finalizer_that_a_task_registers_runs(run, flags):
    result = "bool(mp.util.Finalize(None, print, ('finalized',), exitpriority=0))"
    run(script("import multiprocessing.util", "", result), *flags).printed("finalized", "True")


@pytest.mark.posix
@in_both_modes
def test_what_a_fork_hook_resets_is_not_inherited(run, afresh, flags):
    top = "SEEN = []\nos.register_at_fork(after_in_child=SEEN.clear)"
    run(script(top, "SEEN.append('parent')", "SEEN"), *flags, method=afresh).printed("[]")


@pytest.mark.posix
def test_a_fork_hook_runs_once_on_the_inherited_values(run, method):
    top = "SEEN = []\nos.register_at_fork(after_in_child=lambda: SEEN.append('hook'))"
    run(script(top, "SEEN.append('parent')", "SEEN"), "--fix", method=method).printed("['parent', 'hook']")


def test_an_after_fork_hook_of_multiprocessing_runs_on_the_inherited_values(run, method):
    top = """
        import multiprocessing.util
        class Stats:
            def reset(self):
                self.count = 0
        STATS = Stats()
        STATS.count, STATS.name = 0, "default"
        mp.util.register_after_fork(STATS, Stats.reset)
    """
    source = script(top, "STATS.count, STATS.name = 5, 'run'", "STATS.count, STATS.name")
    run(source, "--fix", method=method).printed("(0, 'run')")
