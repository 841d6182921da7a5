"""A path starts at the name that the user knows, on every route."""

import json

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


def test_every_start_names_its_roots(run, afresh):
    run("every_route.py", args=[json.dumps(ROUTES)], method=afresh).printed(*["True"] * len(ROUTES))


def test_every_message_names_its_roots(run, method):
    run("every_route.py", args=[json.dumps(MESSAGES)], method=method).printed(*["True"] * len(MESSAGES))
