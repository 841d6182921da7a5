"""Forks while the feeder thread is halfway through importing the table of kinds."""

import multiprocessing as mp
import os
import sys
import threading
import time

halfway, parent = threading.Event(), os.getpid()


def linger(event, arguments):
    if event == "exec" and arguments[0].co_filename.endswith("table.py") and os.getpid() == parent:
        halfway.set()
        time.sleep(0.5)


def echo(questions, answers):
    answers.put(questions.get())


sys.addaudithook(linger)
questions, answers = mp.Queue(), mp.Queue()
questions.put("heard")
assert halfway.wait(10)
(worker := mp.Process(target=echo, args=(questions, answers))).start()
try:
    print(answers.get(timeout=10))
finally:
    worker.kill()
