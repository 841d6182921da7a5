"""Prints the time for one small task or message, of the script's own function and dataclass."""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

COUNT = 4000
SPAWN = multiprocessing.get_context("spawn")


@dataclass
class Point:
    x: int
    y: int


def flip(point):
    return Point(point.y, point.x)


def serve(pipe):
    while task := pipe.recv():
        pipe.send(task[0](task[1]))


def timed(send):
    send([Point(0, 0)])
    points = [Point(number, 1) for number in range(COUNT)]
    began = time.perf_counter()
    send(points)
    print((time.perf_counter() - began) / COUNT)


if __name__ == "__main__":
    if sys.argv[1] == "Pool":
        with SPAWN.Pool(1) as pool:
            timed(lambda points: pool.map(flip, points, chunksize=1))
    elif sys.argv[1] == "executor":
        with ProcessPoolExecutor(1, SPAWN) as executor:
            timed(lambda points: list(executor.map(flip, points)))
    else:
        near, far = SPAWN.Pipe()
        SPAWN.Process(target=serve, args=(far,)).start()
        timed(lambda points: [(near.send((flip, point)), near.recv()) for point in points])
        near.send(None)
