"""A payload that fails to pickle."""

import pytest


def test_a_getstate_that_works_only_once_is_not_blamed(run):
    outcome = run("""
        class Once:
            def __init__(self):
                self.cache, self.lock = {}, threading.Lock()
            def __getstate__(self):
                del self.__dict__["cache"]
                return self.__dict__
        mp.Pipe()[0].send(Once())
    """).stopped("item.lock")
    assert "KeyError" not in outcome.err


@pytest.mark.linux
def test_failed_sends_leak_nothing(run):
    run("""
        import gc, psutil
        ours, theirs = mp.Pipe()
        def fail(times):
            for _ in range(times):
                try:
                    ours.send([theirs, bytearray(10_000), threading.Lock()])
                except TypeError:
                    pass
            gc.collect()
            return psutil.Process().num_fds(), sys.getallocatedblocks()
        before, after = fail(100), fail(10_000)
        print(after[0] - before[0], after[1] - before[1] < 1000)
    """).printed("0 True")


def test_threads_never_get_each_others_report(run):
    run("failing_threads.py").printed("[]").quietly()


def test_a_finalizer_can_still_send_once_the_collector_has_closed_our_buffer(run):
    run("""
        from spawnsafe.send import encode
        ours, theirs = mp.Pipe()
        ours.send(1)
        encode._idle[0].buffer.close()
        ours.send(2)
        print(theirs.recv(), theirs.recv())
    """).printed("1 2")
