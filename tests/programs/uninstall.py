"""Prints whether the standard library is as it was, after the steps that the argument names."""

import concurrent.futures.process
import copyreg
import importlib
import pickle
import sys
import threading

import spawnsafe

names = "reduction process context queues pool util spawn connection managers".split()
modules = [importlib.import_module("multiprocessing." + name) for name in names]
modules += [concurrent.futures.process, threading, pickle]


def snapshot():
    owners = modules + [each for m in modules for each in vars(m).values() if isinstance(each, type)]
    return [dict(vars(owner)) for owner in owners], list(sys.meta_path), dict(copyreg.dispatch_table)


def toggle():
    for _ in range(200):
        spawnsafe.install()
        spawnsafe.uninstall()


before = snapshot()
if sys.argv[1] == "twice":
    spawnsafe.install()
    spawnsafe.install(fix=True)
    print(snapshot() == before)
    spawnsafe.uninstall()
    spawnsafe.uninstall()
else:
    threads = [threading.Thread(target=toggle) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
print(snapshot() == before)
