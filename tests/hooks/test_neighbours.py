"""Real packages: those that break under spawn, and those that patch the same places."""

import pytest


@pytest.mark.needs("service_streamer")
def test_service_streamer_is_explained(run):
    run("streamer.py").stopped("target.__self__._predict.__self__.lock", run.place_of("self.lock = "))


@pytest.mark.needs("service_streamer")
def test_service_streamer_is_repaired(run):
    run("streamer.py", "--fix").printed("[2, 4, 6]")


@pytest.mark.needs("service_streamer")
def test_service_streamers_thread_is_not_blamed_on_pickling(run):
    run("""
        from service_streamer import ThreadedStreamer
        streamer = ThreadedStreamer(lambda batch: {"scores": batch}, batch_size=1, max_latency=0.01)
        streamer.submit([1])
        streamer._worker_thread.join()
    """).said("thread 'thread_worker'", "no transfer", "model_outputs: dict", "i: int")


TABLES = """
    import multitables, numpy, tables
    if __name__ == "__main__":
        with tables.open_file("rows.h5", "w") as file:
            file.create_array("/", "rows", numpy.arange(200).reshape(200, 1))
        rows = multitables.Streamer("rows.h5").get_generator("/rows", n_procs=2, block_size=10)
        print(sorted(int(row[0]) for row in rows) == list(range(200)))
"""


@pytest.mark.needs("multitables", "tables")
def test_multitables_is_explained(run):
    run(TABLES).stopped(
        "_Streamer__read_process", "args[3]   multitables.SharedCircBuf", "views shared memory"
    )


@pytest.mark.needs("multitables", "tables")
def test_multitables_is_repaired(run):
    run(TABLES, "--fix").printed("True")


@pytest.mark.linux
@pytest.mark.needs("torch")
def test_torchrun(run):
    script = run.write("distributed.py")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    outcome = run.python(
        *launcher, "-m", "spawnsafe", "run", "--fix", script, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    outcome.printed("6", "6").said("spawnsafe: [rank 0]", "spawnsafe: [rank 1]")


ORDERS = pytest.mark.parametrize(
    "order", ["spawnsafe.install(fix=True); import {}", "import {}; spawnsafe.install(fix=True)"]
)
OURS = """
        if __name__ == "__main__":
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.map(lambda lock: lock[0].acquire(), [[threading.Lock()]]))
"""


@ORDERS
@pytest.mark.parametrize(
    ("package", "use"),
    [
        pytest.param(
            "joblib",
            "joblib.Parallel(2)([joblib.delayed(lambda: 1)()])[0]",
            marks=pytest.mark.needs("joblib"),
        ),
        pytest.param("dill", "int(dill.copy(threading.Lock()).acquire())", marks=pytest.mark.needs("dill")),
        pytest.param(
            "multiprocess",
            "multiprocess.Pool(1).__enter__().apply(lambda: 1)",
            marks=pytest.mark.needs("multiprocess"),
        ),
        pytest.param(
            "torch",
            "(q := torch.multiprocessing.SimpleQueue()).put(torch.ones(1)) or int(q.get())",
            marks=pytest.mark.needs("torch"),
        ),
    ],
)
def test_coexistence(run, order, package, use):
    run.plainly(f"\n        {order.format(package)}{OURS}            print({use})").printed("[True]", "1")


@pytest.mark.needs("joblib")
def test_loky_still_hears_of_its_own_failures(run):
    run("""
        from joblib.externals.loky import get_reusable_executor
        if __name__ == "__main__":
            print(type(get_reusable_executor(1).submit(id, threading.Lock()).exception(60)).__name__)
    """).printed("PicklingError")


@pytest.mark.unmeasured
@pytest.mark.needs("coverage")
@pytest.mark.parametrize("flags", ["--fix", "--fast"])
def test_coverage_still_measures_workers(run, flags):
    import coverage

    (run.folder / ".coveragerc").write_text(
        "[run]\nconcurrency = multiprocessing\nparallel = true\ninclude = program.py"
    )
    script = run.write("""
        def work():
            print("worker")
        if __name__ == "__main__":
            (worker := mp.get_context("spawn").Process(target=work)).start()
            worker.join()
    """)
    run.python("-m", "coverage", "run", "-m", "spawnsafe", "run", flags, script).printed("worker")
    run.python("-m", "coverage", "combine")
    (data := coverage.CoverageData(run.folder / ".coverage")).read()
    assert 3 in data.lines(next(iter(data.measured_files())))


@pytest.mark.parametrize(
    "order", ["spawnsafe.install(fix=True); patch()", "patch(); spawnsafe.install(fix=True)"]
)
def test_a_programs_own_serializer_is_respected(run, order):
    run.plainly(f"""
        import cloudpickle
        def patch():
            dumps = classmethod(lambda cls, obj, protocol=None: cloudpickle.dumps(obj))
            mp.reduction.ForkingPickler.dumps = dumps
        {order}
        if __name__ == "__main__":
            (queue := mp.Queue()).put(lambda: 1)
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.apply(queue.get()))
    """).printed("1").quietly()
