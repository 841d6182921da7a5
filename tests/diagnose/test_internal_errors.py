"""A bug in spawnsafe never hides the user's own error."""


def test_a_bug_in_the_diagnosis(run):
    run("""
        import spawnsafe.diagnose.probe as probe
        probe.describe = None
        mp.Pipe()[0].send([threading.Lock()])
    """).stopped("TypeError: cannot pickle '_thread.lock' object", "this is a bug in spawnsafe")


def test_a_bug_in_a_kind_is_not_blamed_on_the_object(run):
    outcome = run(
        """
        from spawnsafe.kinds import classify
        classify.kinds_of = {}.__getitem__
        class Plain:
            pass
        ours, theirs = mp.Pipe()
        ours.send([Plain()])
        print(type(theirs.recv()[0]).__name__)
        """,
        "--fix",
    )
    outcome.printed("Plain").said("this is a bug in spawnsafe")
    assert "item[0]" not in outcome.err
