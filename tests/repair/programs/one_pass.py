"""Sends an iterator that can be read only once, and a pipe's end, ahead of a culprit."""

import multiprocessing as mp
import threading


class Drained:
    def __init__(self):
        self.items = iter([1, 2])

    def __reduce__(self):
        return list, (), None, self.items


def work(end, items, kit):
    end.send(items)


if __name__ == "__main__":
    ours, theirs = mp.Pipe()
    mp.Process(target=work, args=(theirs, Drained(), [threading.Lock()])).start()
    theirs.close()
    print(ours.recv())
    try:
        ours.recv()
    except (EOFError, OSError):
        print("end")
