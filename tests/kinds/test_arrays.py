"""Arrays that view shared memory, or one another."""

import pytest


@pytest.mark.needs("numpy")
def test_a_view_that_is_copied_gets_a_warning(run, afresh):
    run("shared_views.py", method=afresh).printed(*["[0, 0, 0, 0]"] * 3).said(
        "TransferWarning", "args[0][0]", "copy"
    )


@pytest.mark.needs("numpy")
def test_fix_mode_keeps_a_view_shared(run, afresh):
    run("shared_views.py", "--fix", method=afresh).printed(*["[0, 7, 0, 7]"] * 3)


@pytest.mark.needs("numpy")
def test_a_view_on_a_queue_is_a_snapshot_as_under_fork(run):
    run(
        """
        import numpy
        view, queue = numpy.frombuffer(mp.RawArray("B", 1), "B"), mp.SimpleQueue()
        queue.put(view)
        view[0] = 1
        print(queue.get())
        """,
        "--fix",
    ).printed("[0]").quietly()


@pytest.mark.posix
@pytest.mark.needs("numpy")
def test_private_arrays_overlap_as_under_fork(run):
    forked = run("private_views.py", method="fork")
    assert forked.code == 0, forked.err
    run("private_views.py", "--fix").printed(*forked.out.splitlines()).quietly()


@pytest.mark.posix
@pytest.mark.needs("numpy")
def test_an_array_that_no_file_may_hold_goes_through_the_pipe(run):
    run.plainly(
        """
        import numpy, resource
        if __name__ == "__main__":
            spawnsafe.install(fix=True, start_method="spawn")
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
            mp.Process(target=print, args=(numpy.ones(1 << 18),)).start()
        """
    ).printed("[1. 1. 1. ... 1. 1. 1.]")
