"""Describes the socket on which this program's template listens."""

import multiprocessing as mp
import os
import stat
from contextlib import suppress

import heavy

ACCEPTS_CONNECTIONS = 0x10000


def work(results):
    results.put(heavy.IMPORTER)


def open_files(pid):
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            yield os.readlink(path := f"/proc/{pid}/fd/{fd}"), os.stat(path)


if __name__ == "__main__":
    (worker := mp.Process(target=work, args=(results := mp.SimpleQueue(),))).start()
    template = results.get()
    worker.join()
    held = {target for target, _ in open_files(template)}
    with open("/proc/net/unix") as table:
        rows = [row for row in map(str.split, table) if f"socket:[{row[6]}]" in held]
    addresses = [row[7] for row in rows if int(row[3], 16) & ACCEPTS_CONNECTIONS]
    (file,) = (
        file for target, file in open_files("self") if target[0] == "/" and stat.S_ISSOCK(file.st_mode)
    )
    print("listening sockets:", len(addresses))
    print("abstract:", any(address.startswith("@") for address in addresses))
    print("names on disk:", file.st_nlink)
    print("open to others:", bool(file.st_mode & 0o77))
