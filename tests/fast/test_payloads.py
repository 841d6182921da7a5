"""Payloads and their buffers travel in files."""

import signal

import pytest


def test_start_does_not_wait_for_the_import(run):
    run(
        """
        if __name__ != "__main__":
            while not os.path.exists("started"):
                time.sleep(0.01)
        else:
            (worker := mp.Process(target=len, args=(bytes(5_000_000),))).start()
            os.mkdir("started")
            worker.join()
            print(worker.exitcode)
        """,
        "--fast",
    ).printed("0")


@pytest.mark.needs("numpy")
def test_buffers_are_private_and_never_stale(run, afresh):
    run("private_buffers.py", "--fast", method=afresh).printed(
        "0 0 0", "0 0 0", "1 0 1", "1 2 1", "3.0"
    ).quietly()


@pytest.mark.needs("numpy")
def test_arrays_arrive_as_they_do_without_it(run):
    run("array_layouts.py", "--fast").printed(*run("array_layouts.py").out.splitlines())


@pytest.mark.linux
@pytest.mark.needs("numpy")
def test_a_buffer_is_stored_once_and_released_with_its_worker(run):
    run("stored_buffers.py", "--fast").printed("[(0, 0)]", "[]")


@pytest.mark.linux
@pytest.mark.needs("numpy")
def test_nothing_is_left_after_sigkill(run):
    (temporary := run.folder / "tmp").mkdir()
    script = run.write("""
        import numpy
        def work(array):
            print("up")
            mp.parent_process().join()
        if __name__ == "__main__":
            mp.get_context("spawn").Process(target=work, args=(numpy.ones(1_000_000),)).start()
            time.sleep(60)
    """)
    parent = run.start("-m", "spawnsafe", "run", "--fast", script, env={"TMPDIR": str(temporary)})
    assert parent.stdout.readline() == "up\n"
    parent.send_signal(signal.SIGKILL)
    parent.communicate(timeout=20)
    assert not list(temporary.iterdir())


@pytest.mark.unmeasured
@pytest.mark.needs("numpy")
def test_the_parent_can_resize_what_it_sent(run):
    run(
        """
        import numpy
        def main():
            array = numpy.ones(100_000)
            (worker := mp.Process(target=len, args=(array,))).start()
            array.resize(200_000)
            held = [array]
            with mp.Pool(2, len, (held,)):
                held.clear()
                array.resize(300_000)
            print(len(array))
        if __name__ == "__main__":
            main()
        """,
        "--fast",
    ).printed("300000")


@pytest.mark.needs("numpy")
def test_each_worker_of_a_pool_gets_the_array_that_was_made_for_it(run):
    run(
        """
        import itertools, numpy
        class Fresh:
            numbers = itertools.count()
            def __reduce__(self):
                return numpy.asarray, (numpy.full(10_000, next(self.numbers)),)
        def tell(array, results):
            results.put(int(array[0]))
        if __name__ == "__main__":
            with mp.Pool(3, tell, (Fresh(), results := mp.SimpleQueue())):
                print(len({results.get() for _ in range(3)}))
        """,
        "--fast",
    ).printed("3")


@pytest.mark.needs("torch")
def test_ranks_pass_their_data_on_to_loader_workers(run):
    run("ranks_with_loaders.py", "--fix", "--fast").printed(*["[0, 1, 2, 3] True"] * 2)


@pytest.mark.needs("torch")
def test_tensors_of_every_sort_pass(run):
    run("tensor_sorts.py", "--fix", "--fast").printed("differing: []")


@pytest.mark.needs("numpy")
def test_what_a_hook_writes_to_a_buffer_reaches_that_worker(run):
    run(
        """
        import numpy
        class Counting:
            def __getstate__(self):
                self.counts[0] += 1
                return vars(self)
        def tell(data, results):
            results.put(int(data.counts[0]))
        if __name__ == "__main__":
            (data := Counting()).counts = numpy.zeros(10_000)
            with mp.Pool(2, tell, (data, results := mp.SimpleQueue())):
                print(sorted(results.get() for _ in range(2)))
        """,
        "--fast",
    ).printed("[1, 2]")


@pytest.mark.linux
@pytest.mark.needs("numpy")
def test_what_no_file_can_take_goes_through_the_pipe(run):
    run(
        """
        import numpy, resource
        def work(array):
            array += 1
            print(int(array.sum()))
        if __name__ == "__main__":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
            mp.Process(target=work, args=(numpy.ones(200_000),)).start()
        """,
        "--fast",
    ).printed("400000")
