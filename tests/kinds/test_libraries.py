"""Objects of other libraries."""

import copyreg

import pytest

import spawnsafe


@pytest.mark.needs("dill")
@pytest.mark.skipif(super in copyreg.dispatch_table, reason="pickle sends super objects by itself")
def test_asking_dill_leaves_pickle_as_it_was(run):
    run.plainly("""
        import copyreg, pickle, typing
        before = dict(pickle._Pickler.dispatch), dict(copyreg.dispatch_table)
        print(spawnsafe.check([super(int, 1)]).findings[0].outcome, "dill" in sys.modules)
        print(before == (pickle._Pickler.dispatch, copyreg.dispatch_table))
    """).printed("carried True", "True")


@pytest.mark.needs("loguru")
def test_loguru_appends_from_both_sides(run):
    run(
        """
        from loguru import logger
        def work(kit):
            kit[0].info("worker")
        if __name__ == "__main__":
            logger.remove()
            logger.add("log.txt", format="{message}")
            (worker := mp.Process(target=work, args=([logger],))).start()
            worker.join()
            logger.info("parent")
            print(open("log.txt").read().split())
        """,
        "--fix",
    ).printed("['worker', 'parent']")


def test_multiprocessings_own_primitives_are_not_touched(run, afresh):
    run(
        """
        def work(barrier, condition, event, semaphore):
            with condition, semaphore:
                event.set()
            barrier.wait(30)
        if __name__ == "__main__":
            parts = mp.Barrier(2), mp.Condition(), mp.Event(), mp.BoundedSemaphore()
            (worker := mp.Process(target=work, args=parts)).start()
            parts[0].wait(30)
            print(parts[2].is_set(), spawnsafe.check(parts).ok)
        """,
        "--fix",
        method=afresh,
    ).printed("True True").quietly()


@pytest.mark.needs("pyarrow")
def test_a_cython_object_that_cannot_be_pickled_is_not_the_users_faulty_hook():
    import pyarrow

    (finding,) = spawnsafe.check([pyarrow.BufferOutputStream()]).findings
    assert (finding.kind, finding.outcome) == ("unknown", "left behind")
