"""`ProcessPoolExecutor`."""


def test_a_healthy_executor_needs_no_repair(run):
    run("healthy.py", "--fix").quietly()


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


def test_a_program_that_catches_a_broken_pool_still_gets_one(run):
    run("""
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
        class Unloadable:
            def __reduce__(self): return int, ("x",)
        if __name__ == "__main__":
            with ProcessPoolExecutor(1) as executor:
                for call in ([id, Unloadable()], [Unloadable]):
                    try:
                        executor.submit(*call).result()
                    except BrokenExecutor as error:
                        print(type(error.__cause__).__name__)
    """).printed("ValueError", "ValueError")
