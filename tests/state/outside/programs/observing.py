"""Shared by the programs that change rows of the table of settings."""

import json
import multiprocessing


def attempt(reader):
    try:
        return reader()
    except Exception as error:
        return f"raised {type(error).__name__}"


def read_all(readers, connection):
    connection.send({row: attempt(reader) for row, reader in readers().items()})


def save_what_a_worker_sees(readers):
    """`readers()` gives a function for each row. A Process is used, as a pool's threads have own settings."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.Process(target=read_all, args=(readers, sender))
    worker.start()
    sender.close()
    with open("seen.json", "w") as file:
        json.dump(receiver.recv(), file)
    worker.join()
