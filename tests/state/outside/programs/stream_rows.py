"""Redirects both standard streams."""

import sys
from contextlib import redirect_stderr, redirect_stdout

from observing import save_what_a_worker_sees


def reaches(stream, path):
    print("from the worker", file=stream, flush=True)
    with open(path) as file:
        return "from the worker" in file.read()


def readers():
    return {
        "sys: stdout": lambda: reaches(sys.stdout, "out.txt"),
        "sys: stderr": lambda: reaches(sys.stderr, "err.txt"),
    }


if __name__ == "__main__":
    with open("out.txt", "w") as out, open("err.txt", "w") as err, redirect_stdout(out), redirect_stderr(err):
        save_what_a_worker_sees(readers)
    with open("err.txt") as err:
        sys.stderr.write(err.read())
