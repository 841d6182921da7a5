"""A large value goes if the worker's code names it, and is otherwise never silently stale."""

import pytest

from .tools import in_both_modes, script

LARGE = {
    "buffer": "bytearray(5_000_000)",
    "list": "[0] * 300_000",
    "dict": "dict.fromkeys(range(100_000), 0)",
}
of_each_kind = pytest.mark.parametrize("large", LARGE.values(), ids=LARGE)


def right_or_stopped(outcome, line):
    if outcome.code == 0:
        outcome.printed(line)
    else:
        assert outcome.stopped("BULK").out == ""


@in_both_modes
def test_one_that_no_worker_names_is_not_copied(program, flags):
    program("unnamed_bulk.py", *flags, args=["Process"]).printed(
        "parent grew: False", "worker is large: False"
    )


@in_both_modes
def test_one_that_no_task_names_is_not_copied(program, flags):
    program("unnamed_bulk.py", *flags, args=["Pool"]).printed("parent grew: False", "worker is large: False")


@of_each_kind
def test_one_that_a_later_task_names_arrives(run, afresh, large):
    launch = "with mp.Pool(1) as pool:\n    print(pool.apply(int), pool.apply(work))"
    source = script(f"BULK = {large}", "BULK[77_777] = 2", "BULK[77_777]", launch)
    run(source, "--fix", method=afresh).printed("0 2")


@of_each_kind
def test_one_changed_after_the_pool_was_made_has_its_old_value_or_stops(run, large):
    launch = "with mp.Pool(1) as pool:\n    BULK[77_777] = 3\n    print(pool.apply(work))"
    right_or_stopped(run(script(f"BULK = {large}", "BULK[77_777] = 2", "BULK[77_777]", launch), "--fix"), "2")


@pytest.mark.parametrize(
    "read",
    [
        "globals()['bulk'.upper()]",
        "getattr(sys.modules[__name__], 'bulk'.upper())",
        "eval('bulk'.upper())",
        "operator.attrgetter('bulk'.upper())(sys.modules[__name__])",
    ],
)
def test_one_reached_by_a_computed_name_is_never_silently_stale(run, read):
    top = f"import operator\nBULK = {LARGE['buffer']}"
    right_or_stopped(run(script(top, "BULK[77_777] = 2", f"{read}[77_777]"), "--fix"), "2")


def test_one_that_only_a_grandchild_names_arrives(run):
    top = f"BULK = {LARGE['buffer']}\ndef middle():\n    print(in_pool())"
    source = script(top, "BULK[77_777] = 2", "BULK[77_777]", "mp.Process(target=middle).start()")
    run(source, "--fix").printed("2")


@pytest.mark.needs("torch", "numpy")
def test_tensors_in_globals_keep_their_memory_and_leave_a_device_only_if_used(run):
    outcome = run("tensor_globals.py", "--fix").stopped("used a Tensor in CONFIG", "meta device")
    lines = outcome.out.splitlines()
    assert lines[:2] == ["5.0 5.0", "3 7"]
    assert sorted(lines[2:5]) == ["sent 12", "sent 2", "sent 3"]
    assert lines[5] == "torch.Size([4]) __mp_main__ False"
    # The script hands `later` to a pool, so both pools get its tensor.
    assert lines[6:] == ["sent 12", "3 7", "sent 12", "[torch.Size([4, 3])]"]


def test_a_large_value_that_another_global_holds_too_is_withheld(run):
    run(
        """
        if __name__ == "__main__":
            data = bytearray(1 << 25)
            splits = [data]
            mp.Process(target=print, args=(1,)).start()
        """,
        "--fix",
    ).printed("1")


@pytest.mark.needs("torch")
def test_a_device_tensor_is_copied_with_its_views_unless_the_worker_has_its_values(run):
    """CPU tensors stand in: like those of CUDA, torch sends them as the parent's own memory."""
    run.plainly(
        """
        import torch
        from spawnsafe.state.parent.device_copies import offers

        def work(whole, part, order, large, changed):
            memo, same, other = {}, torch.arange(3), torch.tensor([1, 0, 2])
            address = same.data_ptr()
            whole, part = whole.take(None, memo), part.take(None, memo)
            whole.data += 1
            order.take(same, memo), order.take(other, memo)
            print(type(whole).__name__, part.tolist(), same.data_ptr() == address, other.tolist())
            changed.wait()
            try:
                large.take(None, memo)
            except Exception as error:
                print(error)

        if __name__ == "__main__":
            whole, context = torch.nn.Parameter(torch.zeros(4)), mp.get_context("spawn")
            tensors = [whole, whole.data[::2], torch.arange(3), torch.zeros(17 << 20)]
            changed = context.Event()
            (worker := context.Process(target=work, args=(*offers(tensors).values(), changed))).start()
            tensors[3][-1] = 1
            changed.set()
            worker.join()
            print(whole.tolist())
        """
    ).printed(
        "Parameter [1.0, 1.0] True [0, 1, 2]",
        "the parent changed it while the worker was starting",
        "[0.0, 0.0, 0.0, 0.0]",
    )


def test_the_parent_frees_the_globals_that_it_has_sent(run):
    run(
        """
        import gc, weakref
        class Job: pass

        if __name__ == "__main__":
            jobs = weakref.WeakSet()
            for _ in range(3):
                jobs.add(job := Job())
                (worker := mp.Process(target=id, args=(job,))).start()
                worker.join()
                with mp.Pool(1, id, (job,)) as job.pool:
                    job.pool.apply(int)
            gc.collect()
            print(len(jobs))
        """,
        "--fix",
    ).printed("1")


@pytest.mark.parametrize("make", ["mp.Pipe()", pytest.param("socket.socketpair()", marks=pytest.mark.posix)])
def test_the_end_of_a_pipe_follows_the_code_that_names_it(run, afresh, make):
    source = f"""
        import socket
        NEAR, FAR = {make}
        def answer(): FAR.send(b"hello")
        def serve(tasks): tasks.get()()
        if __name__ == "__main__":
            (worker := mp.Process(target=serve, args=(tasks := mp.Queue(),))).start()
            tasks.put(answer)
            worker.join()
            print(NEAR.recv(*[9] * isinstance(NEAR, socket.socket)))
    """
    run(source, "--fix", method=afresh).printed("b'hello'")
