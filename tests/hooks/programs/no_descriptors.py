"""Sends on a pipe when no file descriptor is left."""

import multiprocessing as mp
import os
import resource
import threading

ours, theirs = mp.Pipe()
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
try:
    while True:
        os.dup(0)
except OSError:
    pass
ours.send(["fine"])
print(theirs.recv())
try:
    ours.send(threading.Lock())
except TypeError as error:
    print(str(error).splitlines()[0])
