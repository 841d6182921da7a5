"""A pool whose initializer fails."""


def test_a_pool_that_can_never_start_stops(run, method):
    outcome = run("failing_initializer.py", method=method).printed("TransferError", "TransferError")
    assert outcome.err.count("KeyError: 'setting'") <= 4


def test_an_initializer_that_fails_once_is_retried(run):
    run("""
        def prepare():
            if not os.path.exists("tried"):
                os.mkdir("tried")
                raise OSError
        if __name__ == "__main__":
            with mp.Pool(1, prepare) as pool:
                print(pool.apply(abs, (-1,)))
    """).printed("1")
