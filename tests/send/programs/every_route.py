"""Runs each statement of a JSON table, and prints whether its error names the path and the place."""

import json
import multiprocessing as mp
import sys
import threading
from concurrent.futures import ProcessPoolExecutor


class Bad:
    def __init__(self):
        self.lock = threading.Lock()

    def method(self):
        pass


if __name__ == "__main__":
    names = {"mp": mp, "ProcessPoolExecutor": ProcessPoolExecutor, "Bad": Bad, "bad": Bad()}
    place = f"program.py:{Bad.__init__.__code__.co_firstlineno + 1}"
    for statement, path in json.loads(sys.argv[1]).items():
        try:
            exec(statement.replace("mp.Pool(1).", "pool = mp.Pool(1); pool."), names)
        except Exception as error:
            text = str(error)
            print(("cannot pickle" in text and f". {path} " in text and place in text) or text)
