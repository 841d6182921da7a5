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
    run(
        """
        import numpy
        def work(array, alias, go):
            go.wait()
            before = int(array[0]), int(array[-1])
            array[:] = -1
            print(*before, int(alias[0]))
        if __name__ == "__main__":
            array, workers = numpy.zeros(5_000_000), []
            for index, value in ((0, 0), (0, 0), (0, 1), (-1, 2)):
                array[index] = value
                workers.append((mp.Process(target=work, args=(array, array[:], go := mp.Event())), go))
                workers[-1][0].start()
            for worker, go in workers:
                go.set(); worker.join()
            print(array.sum())
        """,
        "--fast",
        method=afresh,
    ).printed("0 0 0", "0 0 0", "1 0 1", "1 2 1", "3.0").quietly()


@pytest.mark.needs("numpy")
def test_arrays_arrive_as_they_do_without_it(run):
    source = """
        import numpy
        def work(arrays):
            for a in arrays:
                print(a.flags.writeable, a.flags.f_contiguous, a.flags.aligned, a.dtype, a.shape, a.ravel()[-1])
        if __name__ == "__main__":
            (frozen := numpy.ones(99_999)).flags.writeable = False
            grid = numpy.arange(90_000).reshape(300, 300)
            arrays = [numpy.ones(99_999, "B"), frozen, grid.T, grid[::2], grid.astype(">i4"), numpy.frombuffer(bytes(99_999), "B")]
            mp.Process(target=work, args=(arrays,)).start()
    """
    run(source, "--fast").printed(*run(source).out.splitlines())


@pytest.mark.linux
@pytest.mark.needs("numpy")
def test_a_buffer_is_stored_once_and_released_with_its_array(run):
    run(
        """
        import numpy
        def stored():
            files = [os.stat(path) for fd in os.listdir("/proc/self/fd") if os.path.exists(path := f"/proc/self/fd/{fd}")]
            return [(file.st_nlink, file.st_mode & 0o77) for file in {f.st_ino: f for f in files}.values() if file.st_size > 1e6]
        if __name__ == "__main__":
            array = numpy.ones(1_000_000)
            for _ in range(3):
                (worker := mp.Process(target=len, args=(array,))).start()
                worker.join()
            print(stored())
            del array
            print(stored())
        """,
        "--fast",
    ).printed("[(0, 0)]", "[]")


@pytest.mark.linux
def test_a_templates_worker_is_like_a_spawned_one(run):
    run.write("\nimport random\nIMPORTER, DICE = os.getpid(), random.Random()", "site-packages/heavy.py")
    run(
        """
        import atexit, random, heavy
        IMPORTER = os.getpid()
        def work(results, pipes):
            global unflushed
            (unflushed := open("left open", "w")).write("flushed")
            atexit.register(print, "at exit")
            pipes[-1].send(None)
            facts = heavy.IMPORTER != os.getpid(), IMPORTER == os.getpid(), mp.get_start_method()
            results.put((facts, os.environ.get("STEP"), os.path.basename(os.getcwd()), sys.path[-1], random.random(), heavy.DICE.random()))
        if __name__ == "__main__":
            results, seen, pipes = mp.SimpleQueue(), [], [end for _ in range(150) for end in mp.Pipe()]
            for step in "ab":
                os.environ["STEP"] = step
                os.mkdir(step); os.chdir(step); sys.path.append(step)
                os.dup2(os.open("out", os.O_WRONLY | os.O_CREAT), 1) if step == "b" else (real := os.dup(1))
                (worker := mp.Process(target=work, args=(results, pipes))).start()
                worker.join()
                seen.append(results.get())
            os.dup2(real, 1)
            print(*seen[1][:4], seen[0][4] != seen[1][4], seen[0][5] != seen[1][5], open("left open").read(), open("out").read(), end="")
        """,
        "--fast",
        env={"PYTHONPATH": str(run.folder / "site-packages")},
    ).printed("at exit", "(True, True, 'spawn') b b b True True flushed at exit").quietly()


@pytest.mark.linux
@pytest.mark.parametrize(
    ("package", "change", "why"),
    [
        ("threading.Thread(target=time.sleep, args=(60,), daemon=True).start()", "pass", "starts threads"),
        ("LOG = open('heavy.log', 'a')", "pass", "leaves a file"),
        ("LEVEL = os.environ.get('LEVEL')", "os.environ['LEVEL'] = str(step)", "LEVEL has changed"),
        ("pass", "os.environ['OMP_NUM_THREADS'] = str(step)", "OMP_NUM_THREADS has changed"),
        ("pass", "os.umask(step)", "limits"),
    ],
)
def test_it_falls_back_to_spawn_and_says_why_once(run, package, change, why):
    run.write(f"\nIMPORTER = os.getpid()\n{package}", "site-packages/heavy.py")
    outcome = run(
        f"""
        import heavy
        def work(step):
            step > 1 and print(heavy.IMPORTER == os.getpid())
        if __name__ == "__main__":
            for step in (1, 2, 3):
                {change}
                (worker := mp.Process(target=work, args=(step,))).start()
                worker.join()
        """,
        "--fast",
        env={"PYTHONPATH": str(run.folder / "site-packages")},
    ).printed("True", "True")
    assert outcome.err.count("spawnsafe:") == 1 and why in outcome.err


@pytest.mark.linux
@pytest.mark.needs("torch")
def test_each_worker_has_its_own_random_state(run):
    run(
        """
        import numpy.random, torch
        def draw(_):
            return numpy.random.rand(), torch.rand(1).item()
        if __name__ == "__main__":
            with mp.Pool(1, maxtasksperchild=1) as pool:
                print([len(set(each)) for each in zip(*pool.map(draw, range(3), chunksize=1))])
        """,
        "--fast",
    ).printed("[3, 3]").quietly()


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


@pytest.mark.linux
@pytest.mark.parametrize(
    ("leftover", "check"),
    [
        (
            "type('Farewell', (), {'__del__': lambda self, open=open: open('out', 'w').write('data')})()",
            "open('out')",
        ),
        ("writer(os.open('out', os.O_WRONLY | os.O_CREAT)); next(kept)", "open('out')"),
        (
            "ctypes.CDLL(None); os.dup2(os.open('out', os.O_WRONLY | os.O_CREAT), 1); kept.printf(b'data')",
            "open('out')",
        ),
    ],
)
def test_a_worker_finishes_what_a_spawned_one_would(run, leftover, check):
    run.write("\nIMPORTER = os.getpid()", "site-packages/heavy.py")
    run(
        f"""
        import ctypes, heavy
        def writer(file, write=os.write):
            try:
                yield
            finally:
                write(file, b"data")
        def work():
            global kept
            kept = {leftover}
            sys.exit(3 + (heavy.IMPORTER == os.getpid()))
        if __name__ == "__main__":
            (worker := mp.Process(target=work)).start()
            worker.join()
            print(worker.exitcode, {check}.read())
        """,
        "--fast",
        env={"PYTHONPATH": str(run.folder / "site-packages")},
    ).printed("3 data")
