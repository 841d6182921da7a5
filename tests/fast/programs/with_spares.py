"""Starts one worker at a time, and prints for each whether it had imported the package ahead."""

import multiprocessing
import os
import time

import heavy


def work(connection, lock):
    with lock:
        connection.send(
            (heavy.IMPORTER == os.getpid(), heavy.THREAD.is_alive(), heavy.LEVEL, os.getenv("OTHER"))
        )
    raise SystemExit(3)


def waiting():
    """The processes that have imported it, and are not known here."""
    return {int(name) for name in os.listdir("imported")} - known


if __name__ == "__main__":
    known, spares = set(), set()
    for variable in ("UNUSED", "OTHER", "LEVEL"):
        os.environ[variable] = "changed"
        known |= waiting()
        ours, theirs = multiprocessing.Pipe()
        lock = multiprocessing.Lock()
        (worker := multiprocessing.Process(target=work, args=(theirs, lock))).start()
        theirs.close()
        print(worker.pid in spares, *ours.recv(), worker.join() or worker.exitcode, flush=True)
        known.add(worker.pid)
        while not (spares := waiting()):
            time.sleep(0.01)
    print("waiting", flush=True)
    input()
