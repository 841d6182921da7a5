import sys

import pytest

SNAPSHOT = """
    import concurrent.futures.process, copyreg, importlib, pickle
    names = "reduction process context queues pool util spawn connection managers".split()
    modules = [importlib.import_module("multiprocessing." + name) for name in names]
    modules += [concurrent.futures.process, threading, pickle]

    def snapshot():
        owners = modules + [each for m in modules for each in vars(m).values() if isinstance(each, type)]
        return [dict(vars(owner)) for owner in owners], list(sys.meta_path), dict(copyreg.dispatch_table)
"""


def test_importing_loads_nothing_and_installing_loads_no_package(run):
    run.plainly("""
        print([name for name in sys.modules if name.startswith("spawnsafe.")])
        spawnsafe.install(fix=True, fast=True)
        print({"cloudpickle", "psutil", "dill", "torch", "numpy", "ast", "dataclasses"} & sys.modules.keys())
    """).printed("[]", "set()")


def test_uninstall_undoes_exactly(run):
    run.plainly(
        SNAPSHOT
        + """
    before = snapshot()
    spawnsafe.install(); spawnsafe.install(fix=True)
    print(snapshot() == before)
    spawnsafe.uninstall(); spawnsafe.uninstall()
    print(snapshot() == before)

    def toggle():
        for _ in range(200):
            spawnsafe.install(); spawnsafe.uninstall()
    threads = [threading.Thread(target=toggle) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    print(snapshot() == before)
    """
    ).printed("False", "True", "True")


def test_a_with_block_restores_the_mode_before_it(run):
    run.plainly("""
        def attempt():
            try:
                mp.Pipe()[0].send([threading.Lock()])
            except TypeError as error:
                return "explained" if "spawnsafe:" in str(error) else "plain"
            except OSError:
                pass
            return "fixed"
        with spawnsafe.install():
            with spawnsafe.install(fix=True):
                print(attempt())
            print(attempt())
        print(attempt())
    """).printed("fixed", "explained", "plain")


def test_the_mode_reaches_grandchildren(run, method):
    run.plainly(
        """
        def descend(depth):
            if depth == 0:
                ours, theirs = mp.Pipe()
                ours.send([lambda: "repaired"])
                return print(theirs.recv()[0]())
            (child := mp.Process(target=descend, args=(depth - 1,))).start()
            child.join()
        if __name__ == "__main__":
            mp.set_start_method(sys.argv[1])
            spawnsafe.install(fix=True)
            descend(2)
        """,
        method,
    ).printed("repaired")


ROUTES = {
    "mp.Process(target=print, args=(1, bad)).start()": "args[1].lock",
    "mp.Process(target=print, kwargs={'x': bad}).start()": "kwargs['x'].lock",
    "mp.Process(target=bad.method).start()": "target.__self__.lock",
    "worker = mp.Process(); worker.own = bad; worker.start()": "process.own.lock",
    "mp.Pool(1, print, (bad,))": "initargs[0].lock",
    "ProcessPoolExecutor(1, initializer=bad.method).submit(int)": "initializer.__self__.lock",
}
MESSAGES = {
    "mp.Pool(1).apply(print, (bad,))": "args[0].lock",
    "mp.Pool(1).map(bad.method, [1])": "func.__self__.lock",
    "mp.Pool(1).map(id, [1, bad])": "item.lock",
    "mp.Pool(1).apply(Bad)": "result.lock",
    "with ProcessPoolExecutor(1) as pool: pool.submit(print, x=bad).result()": "kwargs['x'].lock",
    "with ProcessPoolExecutor(1) as pool: list(pool.map(print, [bad]))": "args[0].lock",
    "with ProcessPoolExecutor(1) as pool: pool.submit(Bad).result()": "result.lock",
    "mp.SimpleQueue().put(bad)": "item.lock",
    "mp.Pipe()[0].send(bad)": "item.lock",
    "manager = mp.Manager(); manager.list().append(bad)": "args[0].lock",
}
EVERY_ROUTE = """
    from concurrent.futures import ProcessPoolExecutor
    class Bad:
        def __init__(self):
            self.lock = threading.Lock()
        def method(self): pass
    if __name__ == "__main__":
        bad = Bad()
        for statement, path in {!r}.items():
            try:
                exec(statement.replace("mp.Pool(1).", "pool = mp.Pool(1); pool."))
            except Exception as error:
                text = str(error)
                print("cannot pickle" in text and f". {{path}} " in text and "program.py:5" in text or text)
"""


def test_every_route_names_its_roots(run, method):
    routes = MESSAGES if method == "fork" else ROUTES | MESSAGES
    run(EVERY_ROUTE.format(routes), method=method).printed(*["True"] * len(routes))


def test_the_error_is_the_original_with_one_report(run):
    outcome = run("""
        if __name__ == "__main__":
            mp.Process(target=print, args=({"a": [threading.Lock()]},)).start()
    """).stopped(
        "TypeError: cannot pickle '_thread.lock' object\n\nspawnsafe: a worker cannot start under 'spawn'"
    )
    assert outcome.err.count("Traceback") == 1 and "when serializing" not in outcome.err
    assert outcome.err.count("hooks") == (
        sys.version_info < (3, 11)
    )  # there a bare `raise` restores its frame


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


@pytest.mark.needs("torch")
def test_torch_spawn(run):
    run("""
        import torch.multiprocessing
        def train(rank, state): pass
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, args=({"step": lambda: 1},))
    """).stopped("1. args[0]['step']   lambda")


def test_a_missing_private_name_costs_only_its_route(run):
    outcome = run.plainly("""
        import multiprocessing.pool
        del mp.pool.Pool._help_stuff_finish
        spawnsafe.install(); spawnsafe.uninstall(); spawnsafe.install()
        mp.Pipe()[0].send([threading.Lock()])
    """).stopped("item[0]")
    assert outcome.err.count("this Python has no Pool._help_stuff_finish") == 1
