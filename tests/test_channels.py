"""Failures that plain Python turns into a hang or a lost item."""

import pytest

# Prints what the waiting call raised, and whether it did so within two seconds of the pool being ready.
WAITING = """
    def outcome(call, *texts):
        began = time.monotonic()
        try:
            return print(call())
        except Exception as error:
            import traceback
            text = "".join(traceback.format_exception(error))
            missing = [each for each in texts if each not in text]
            print(type(error).__name__, *missing, *[text] * bool(missing), *["late"] * (time.monotonic() - began > 20))
"""


def test_a_lost_item_raises_in_its_place(run, method):
    run(
        WAITING
        + """
    def produce(queue):
        for item in (1, {"bad": threading.Lock()}, 3):
            queue.put_nowait(item)
    if __name__ == "__main__":
        queue = mp.JoinableQueue(5)
        mp.Process(target=produce, args=(queue,)).start()
        for _ in range(3):
            outcome(lambda: (queue.get(), queue.task_done())[0], "item['bad']", "queue.put_nowait(item)")
        queue.join()
    """,
        method=method,
    ).printed("1", "TypeError", "3")


def test_a_lost_item_is_reported_even_at_exit(run):
    run("\nmp.Queue().put([threading.Lock()])").said("item[0]", "It was put at program.py:2")


def test_a_queues_own_error_handler_keeps_working(run):
    run("""
        from multiprocessing.queues import Queue
        class Careful(Queue):
            def _on_queue_feeder_error(self, error, item):
                print(type(item).__name__, "item[0]" in str(error))
        queue = Careful(ctx=mp.get_context())
        queue.put([threading.Lock()]); queue.put("next")
        print(queue.get())
    """).printed("list True", "next")


UNLOADABLE = """
    from concurrent.futures import ProcessPoolExecutor
    class Caption:
        def __init__(self, good): self.good = good
        def __setstate__(self, state): assert state["good"]
    class Short(Exception):
        def __init__(self, item, count):
            super().__init__(f"{count} {item}")
            self.item = item
    class Wrapper:
        def __init__(self): self.inner = 1
        def __getattr__(self, name): return getattr(self.inner, name)
    class Reader:
        def __read(self): return "read"
    def captions(): return {"all": [Caption(True), Caption(False), Caption(True)]}
    def short(): raise Short("nuts", 2)
    def locked(): raise ValueError("the real cause", threading.Lock())
    def real(wrappers): return wrappers[0].real
"""


@pytest.mark.parametrize("pool", ["mp.Pool(1)", "ProcessPoolExecutor(1)"])
def test_what_cannot_be_loaded_fails_its_own_call_only(run, method, pool):
    run(
        WAITING
        + UNLOADABLE
        + f"""
    if __name__ == "__main__":
        with {pool} as pool:
            def call(function, *args):
                return lambda: pool.apply(function, args) if hasattr(pool, "apply") else pool.submit(function, *args).result()
            outcome(call(len, captions()), "args[0]['all'][1]", "Caption.__setstate__")
            outcome(call(captions), "result['all'][1]", "Caption.__setstate__")
            outcome(call(short), "1. exception", "Short", "2 nuts", "def __init__(self, item, count)")
            outcome(call(real, [Wrapper()]), "args[0][0]", "Wrapper", "__getattr__")
            outcome(call(Reader()._Reader__read), "1. func", "Reader.__read")
            outcome(call(locked), "exception.args[1]", "the real cause", "in locked")
            outcome(call(abs, -1))
    """,
        method=method,
    ).printed(
        *("AssertionError", "AssertionError", "TypeError", "RecursionError", "AttributeError"),
        "MaybeEncodingError" if "mp." in pool else "TypeError",
        "1",
    )


def test_fix_mode_repairs_loads_but_bypasses_no_hook(run, method):
    run(
        WAITING
        + UNLOADABLE
        + """
    if __name__ == "__main__":
        with mp.Pool(1) as pool:
            try:
                pool.apply(short)
            except Short as error:
                print(error, error.item)
            print(pool.apply(real, ([Wrapper()],)), pool.apply(Reader()._Reader__read))
            outcome(lambda: pool.apply(captions), "result['all'][1]")
    """,
        "--fix",
        method=method,
    ).printed("2 nuts nuts", "1 read", "AssertionError")


def test_a_manager_explains_both_directions(run):
    run(
        WAITING
        + UNLOADABLE
        + """
    from multiprocessing.managers import SyncManager
    class Source:
        def fetch(self): return captions()
    SyncManager.register("Source", Source)
    if __name__ == "__main__":
        with SyncManager() as manager:
            shared = manager.list()
            outcome(lambda: shared.append(captions()), "args[0]['all'][1]")
            outcome(manager.Source().fetch, "result['all'][1]")
            print(len(shared))
    """
    ).printed("RemoteError", "AssertionError", "0")


@pytest.mark.parametrize("fault", ["Caption(False)", "1 if __name__ == '__main__' else 1 / 0"])
def test_a_failed_start_does_not_block_a_large_payload(run, afresh, fault):
    run(
        UNLOADABLE
        + f"""
    first = {fault}
    if __name__ == "__main__":
        (worker := mp.Process(target=print, args=([first], bytes(5_000_000), ["x" * 100_000]))).start()
        worker.join()
        print(worker.exitcode)
    """.replace(
            "first = 1 if __name__ == '__main__'",
            "first = 1 if 'PoolWorker' in sys.argv or not mp.current_process().name.startswith('Process')",
        ),
        method=afresh if "Caption" in fault else "spawn",
    ).printed("1").said("args[0][0]" if "Caption" in fault else "ZeroDivisionError")


@pytest.mark.parametrize(
    ("death", "told"),
    [
        pytest.param("os.kill(os.getpid(), 9)", "SIGKILL", marks=pytest.mark.posix),
        ("os._exit(3)", "exited with code 3"),
        ("sys.exit()", "SystemExit"),
    ],
)
def test_a_death_in_a_task_fails_the_call_at_once(run, method, death, told):
    run(
        WAITING
        + f"""
    def render(number):
        if number == 0:
            {death}
        time.sleep(number)
    if __name__ == "__main__":
        with mp.Pool(2) as pool:
            outcome(lambda: pool.map(render, [60, 0], chunksize=1), "render", "{told}", "memory")
            outcome(lambda: list(pool.imap(render, [0])), "{told}")
            print(pool.apply(abs, (-1,)))
    """,
        method=method,
    ).printed("TransferError", "TransferError", "1")


def test_a_pool_that_can_never_start_stops(run, method):
    outcome = run(
        WAITING
        + """
    def prepare():
        raise KeyError("setting")
    if __name__ == "__main__":
        pool = mp.Pool(2, prepare)
        outcome(lambda: pool.map(abs, range(9)), "prepare", "KeyError")
        outcome(lambda: list(pool.imap(abs, range(9))), "prepare")
        pool.close(); pool.join()
    """,
        method=method,
    ).printed("TransferError", "TransferError")
    assert outcome.err.count("KeyError: 'setting'") <= 4


def test_an_initializer_that_fails_once_is_retried(run):
    run("""
        def prepare():
            if not os.path.exists("tried"):
                os.mkdir("tried")
                raise OSError
        if __name__ == "__main__":
            with mp.Pool(1, prepare) as pool:
                print(pool.apply(abs, (-1,)))
    """).printed("1")


@pytest.mark.posix
def test_an_idle_worker_that_is_killed_is_replaced(run, method):
    run(
        """
        if __name__ == "__main__":
            with mp.Pool(1) as pool:
                pid = pool.apply(os.getpid)
                time.sleep(0.3)
                os.kill(pid, 9)
                while pid in [worker.pid for worker in pool._pool]:
                    time.sleep(0.01)
                print(pool.apply(os.getpid) != pid)
        """,
        method=method,
    ).printed("True").quietly()


@pytest.mark.posix
def test_workers_killed_at_random_never_hang_the_pool(run, method):
    run(
        """
        import random
        def echo(data):
            return data
        if __name__ == "__main__":
            random.seed(0)
            for _ in range(12):
                with mp.Pool(2) as pool:
                    pool.map(abs, range(8))
                    mp.Process(target=time.sleep, args=(600,), daemon=True).start()  # if forked, it holds the pipes open
                    result = pool.map_async(echo, [bytes(random.choice([10, 300_000]))] * 200, chunksize=1)
                    time.sleep(random.random() / 50)
                    os.kill(pool._pool[0].pid, 9)
                    try:
                        assert len(result.get(30)) == 200
                    except spawnsafe.TransferError:
                        pass
            print("done")
    """,
        method=method,
    ).printed("done")


def test_planned_exits_are_silent(run, method):
    run(
        """
        if __name__ == "__main__":
            with mp.Pool(2, maxtasksperchild=1) as pool:
                print(pool.map(abs, range(-4, 0), chunksize=1))
                pool.apply_async(time.sleep, (60,))
            pool = mp.Pool(1)
            pool.close(); pool.join()
        """,
        method=method,
    ).printed("[4, 3, 2, 1]").quietly()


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
    run("""
        sys.setswitchinterval(1e-5)
        wrong = []
        def fail(name):
            end = mp.Pipe()[0]
            for _ in range(100):
                try:
                    end.send({name: threading.Lock()})
                except TypeError as error:
                    wrong.extend([error] * (str(error).count("item['t") != 1 or f"item['{name}']" not in str(error)))
        threads = [threading.Thread(target=fail, args=(f"t{n}",)) for n in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(wrong)
    """).printed("[]").quietly()


@pytest.mark.needs("torch")
def test_a_batch_that_cannot_be_sent_raises_in_the_training_loop(run):
    run("""
        from torch.utils.data import DataLoader
        def collate(rows):
            return {"rows": (row for row in rows)}
        if __name__ == "__main__":
            list(DataLoader(range(4), num_workers=1, collate_fn=collate))
    """).stopped("item[1]['rows']", 'program.py", line 6')


def test_a_task_that_fails_to_pickle_as_its_executor_shuts_down_still_raises(run):
    """Python 3.12 and 3.13.0 deadlock if the shutdown comes just after the task is struck off."""
    run(
        """
        from concurrent.futures import ProcessPoolExecutor
        class Pending:
            get = staticmethod(lambda key: pending.get(key))
            def pop(self, *arguments):
                work = pending.pop(*arguments)
                executor.shutdown(wait=False)
                time.sleep(0.5)
                return work
        if __name__ == "__main__":
            executor = ProcessPoolExecutor(1)
            executor.submit(int).result()
            pending, executor._call_queue.pending_work_items = executor._pending_work_items, Pending()
            print("1. args[0] " in str(executor.submit(print, threading.Lock()).exception()))
        """,
        timeout=30,
    ).printed("True")


def test_a_fork_in_the_middle_of_a_feeders_late_import_does_not_hang_the_child(run):
    run(
        """
        halfway, parent = threading.Event(), os.getpid()
        def linger(event, arguments):
            if event == "exec" and arguments[0].co_filename.endswith("table.py") and os.getpid() == parent:
                halfway.set()
                time.sleep(0.5)
        def echo(questions, answers):
            answers.put(questions.get())
        sys.addaudithook(linger)
        questions, answers = mp.Queue(), mp.Queue()
        questions.put("heard")
        assert halfway.wait(10)
        (worker := mp.Process(target=echo, args=(questions, answers))).start()
        try:
            print(answers.get(timeout=10))
        finally:
            worker.kill()
        """,
        "--fix",
        method="fork",
    ).printed("heard")


def test_a_fork_while_a_feeder_announces_a_repair_does_not_hang_the_child(run):
    run(
        """
        import warnings
        showing = threading.Event()
        def linger(message, category, *where):
            if category is spawnsafe.TransferWarning:
                showing.set()
                time.sleep(0.3)
        warnings.showwarning = linger
        (queue := mp.Queue()).put(lambda: 1)
        assert showing.wait(10)
        (worker := mp.Process(target=warnings.warn, args=("from the child",))).start()
        worker.join(10)
        print(worker.exitcode)
        worker.kill()
        """,
        "--fix",
        method="fork",
    ).printed("0")
