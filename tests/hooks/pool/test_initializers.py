"""A pool whose initializer fails."""


def test_a_pool_that_can_never_start_stops(run, method):
    outcome = run("failing_initializer.py", method=method).printed("TransferError", "TransferError")
    assert outcome.err.count("KeyError: 'setting'") <= 14  # two workers, and pauses that double
    assert outcome.err.count("The pool tries again") == 1


def test_an_initializer_that_fails_a_few_times_is_retried(run):
    run("""
        def prepare():
            with open("tries", "a") as file:
                file.write("x")
            if os.path.getsize("tries") <= 3:
                raise OSError
        if __name__ == "__main__":
            with mp.Pool(1, prepare) as pool:
                print(pool.apply(abs, (-1,)))
    """).printed("1").said("in its initializer, prepare")
