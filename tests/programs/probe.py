"""Prints what a program can tell about how it was started, then runs its first argument."""

import atexit
import multiprocessing
import sys
import threading


def describe():
    main = sys.modules["__main__"]
    print(
        __name__,
        __file__,
        sys.argv,
        sys.path,
        __package__,
        __spec__ and __spec__.name,
        type(__loader__).__name__,
    )
    print(sorted(vars(main)), main is sys.modules["__mp_main__"], type(__builtins__).__name__, "caf\xe9")


def outlive():
    threading.main_thread().join()
    import pickle

    print(pickle.loads(pickle.dumps(describe)) is describe)


if __name__ == "__main__":
    describe()
    (child := multiprocessing.get_context("spawn").Process(target=describe)).start()
    child.join()
    atexit.register(print, "at exit")
    threading.Thread(target=outlive).start()
    exec(sys.argv[1])
