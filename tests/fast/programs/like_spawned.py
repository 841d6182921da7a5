"""Starts two workers, with another environment, folder, path and stdout for each."""

import atexit
import multiprocessing as mp
import os
import random
import sys

import heavy

# Each process that runs the top level leaves its mark, outside any global.
os.mkdir(f"imported by {os.getpid()}")


def work(results, pipes):
    global unflushed
    (unflushed := open("left open", "w")).write("flushed")
    atexit.register(print, "at exit")
    pipes[-1].send(None)
    facts = heavy.IMPORTER != os.getpid(), os.path.exists(f"imported by {os.getpid()}"), mp.get_start_method()
    place = os.environ.get("STEP"), os.path.basename(os.getcwd()), sys.path[-1]
    results.put((facts, *place, random.random(), heavy.DICE.random()))


if __name__ == "__main__":
    results, seen, pipes = mp.SimpleQueue(), [], [end for _ in range(150) for end in mp.Pipe()]
    real = os.dup(1)
    for step in "ab":
        os.environ["STEP"] = step
        os.mkdir(step)
        os.chdir(step)
        sys.path.append(step)
        if step == "b":
            os.dup2(os.open("out", os.O_WRONLY | os.O_CREAT), 1)
        (worker := mp.Process(target=work, args=(results, pipes))).start()
        worker.join()
        seen.append(results.get())
    os.dup2(real, 1)
    first, second = seen
    print(
        *second[:4],
        first[4] != second[4],
        first[5] != second[5],
        open("left open").read(),
        open("out").read(),
        end="",
    )
