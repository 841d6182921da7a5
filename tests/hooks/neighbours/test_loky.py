import pytest

pytestmark = pytest.mark.needs("joblib")


@pytest.mark.needs("sklearn")
def test_an_estimator_that_holds_a_lock_goes_there_and_back(run):
    outcome = run("estimator.py", "--fix").printed("[2.5, 0.5]", "[2.5, 0.5]").said("args[0].guard")
    assert "leaked" not in outcome.err


def test_the_report_names_only_what_cloudpickle_cannot_send(run):
    outcome = run("""
        import joblib
        model = {"scale": lambda number: 2 * number, "guard": threading.Lock()}
        joblib.Parallel(2)([joblib.delayed(len)(model)])
    """)
    outcome.stopped("a joblib task cannot be sent: 1 thing to fix", "args[0]['guard']")


def test_a_lock_that_was_meant_to_be_shared_is_refused(run):
    source = """
        import joblib
        joblib.Parallel(2)([joblib.delayed(id)(threading.Lock())])
    """
    run(source, "--fix").stopped("args[0]")


def test_a_failure_that_the_program_expects_stays_one(run):
    source = """
        import joblib, pickle
        try:
            joblib.Parallel(2)([joblib.delayed(len)([threading.Lock()])])
        except pickle.PicklingError:
            print("sequential")
    """
    run(source, "--fix").printed("sequential")


def test_an_initializers_argument_is_repaired(run):
    source = """
        from joblib.externals.loky import get_reusable_executor
        executor = get_reusable_executor(1, initializer=len, initargs=([threading.Lock()],))
        print(executor.submit(abs, -1).result(60))
    """
    run(source, "--fix").printed("1").said("initargs[0][0]")


def test_a_swallowed_stop_fails_the_run(run):
    source = """
        import contextlib, joblib, sqlite3
        def query(kit):
            with contextlib.suppress(Exception):
                kit["database"].execute("select 1")
        joblib.Parallel(2)([joblib.delayed(query)({"database": sqlite3.connect(":memory:")})])
    """
    run(source, "--fix").stopped("args[0]['database']")


def test_a_file_is_opened_again_unless_that_would_overwrite_it(run):
    source = """
        import joblib
        for mode in "aw":
            joblib.Parallel(2)([joblib.delayed(print)(mode, file=open(mode, mode))])
    """
    run(source, "--fix").stopped("kwargs['file']", "it is open for writing")
    assert (run.folder / "a").read_text() == "a\n"


def test_what_cannot_be_loaded_is_repaired_or_explained(run):
    outcome = run("unloadable.py", "--fix", args=["loky"])
    assert outcome.out.splitlines()[:3] == ["Short", "BrokenProcessPool", "BrokenProcessPool"], outcome.err
    assert "1. initargs[0]['tokenizer']   Tokenizer" in outcome.out  # where loky prints a worker's failure


@pytest.mark.needs("numpy")
@pytest.mark.unmeasured  # coverage.py replaces the os._exit that it sends
def test_the_multiprocessing_backend_is_a_pool_like_any_other(run):
    run("joblib_pool.py", "--fix").printed("['memmap']", "TypeError", "TransferError", "TimeoutError")
