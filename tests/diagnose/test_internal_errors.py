"""A bug in spawnsafe never hides the user's own error."""


def test_a_bug_in_the_diagnosis(run):
    run("""
        import spawnsafe.diagnose.probe as probe
        probe.describe = None
        mp.Pipe()[0].send([threading.Lock()])
    """).stopped("TypeError: cannot pickle '_thread.lock' object", "this is a bug in spawnsafe")
