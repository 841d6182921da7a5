"""Workers forked from the template behave as spawned ones do."""

import pytest


@pytest.mark.unmeasured
@pytest.mark.linux
def test_a_templates_worker_is_like_a_spawned_one(run):
    run.library("heavy", "\nimport random\nIMPORTER, DICE = os.getpid(), random.Random()")
    run("like_spawned.py", "--fast").printed(
        "at exit", "(True, True, 'spawn') b b b True True flushed at exit"
    ).quietly()


@pytest.mark.linux
@pytest.mark.parametrize(
    ("package", "change", "why"),
    [
        ("threading.Thread(target=time.sleep, args=(60,), daemon=True).start()", "pass", "starts threads"),
        ("LOG = open('heavy.log', 'a')", "pass", "leaves a file"),
        ("LEVEL = os.environ.get('LEVEL')", "os.environ['LEVEL'] = str(step)", "LEVEL has changed"),
        ("pass", "os.environ['OMP_NUM_THREADS'] = str(step)", "OMP_NUM_THREADS has changed"),
        ("pass", "os.umask(step)", "limits"),
    ],
)
def test_it_falls_back_to_spawn_and_says_why_once(run, package, change, why):
    run.library("heavy", f"\nIMPORTER = os.getpid()\n{package}")
    outcome = run(
        f"""
        import heavy
        def work(step):
            step > 1 and print(heavy.IMPORTER == os.getpid())
        if __name__ == "__main__":
            for step in (1, 2, 3):
                {change}
                (worker := mp.Process(target=work, args=(step,))).start()
                worker.join()
        """,
        "--fast",
    ).printed("True", "True")
    assert outcome.err.count("spawnsafe:") == 1 and why in outcome.err


@pytest.mark.linux
@pytest.mark.needs("torch")
def test_each_worker_has_its_own_random_state(run):
    run(
        """
        import numpy.random, torch
        def draw(_):
            return numpy.random.rand(), torch.rand(1).item()
        if __name__ == "__main__":
            with mp.Pool(1, maxtasksperchild=1) as pool:
                print([len(set(each)) for each in zip(*pool.map(draw, range(3), chunksize=1))])
        """,
        "--fast",
    ).printed("[3, 3]").quietly()


@pytest.mark.unmeasured
@pytest.mark.linux
@pytest.mark.parametrize(
    ("leftover", "check"),
    [
        (
            "type('Farewell', (), {'__del__': lambda self, open=open: open('out', 'w').write('data')})()",
            "open('out')",
        ),
        ("writer(os.open('out', os.O_WRONLY | os.O_CREAT)); next(kept)", "open('out')"),
        (
            "ctypes.CDLL(None); os.dup2(os.open('out', os.O_WRONLY | os.O_CREAT), 1); kept.printf(b'data')",
            "open('out')",
        ),
    ],
)
def test_a_worker_finishes_what_a_spawned_one_would(run, leftover, check):
    run.library("heavy", "\nIMPORTER = os.getpid()")
    run(
        f"""
        import ctypes, heavy
        def writer(file, write=os.write):
            try:
                yield
            finally:
                write(file, b"data")
        def work():
            global kept
            kept = {leftover}
            sys.exit(3 + (heavy.IMPORTER == os.getpid()))
        if __name__ == "__main__":
            (worker := mp.Process(target=work)).start()
            worker.join()
            print(worker.exitcode, {check}.read())
        """,
        "--fast",
    ).printed("3 data")
