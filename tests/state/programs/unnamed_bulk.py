import multiprocessing as mp
import sys
import tracemalloc

import psutil

SIZE = 200_000_000


def is_large():
    return psutil.Process().memory_info().rss > SIZE / 2


def send(pipe):
    pipe.send(is_large())


def ask(route):
    if route == "Pool":
        with mp.Pool(1) as pool:
            return pool.apply(is_large)
    ours, theirs = mp.Pipe()
    mp.Process(target=send, args=(theirs,)).start()
    return ours.recv()


if __name__ == "__main__":
    BULK = bytearray(b"x") * SIZE
    tracemalloc.start()
    answer = ask(sys.argv[1])
    print("parent grew:", tracemalloc.get_traced_memory()[1] > SIZE / 2)
    print("worker is large:", answer)
