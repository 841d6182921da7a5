"""Gives a worker a server, a logger, a C library, a Queue subclass and a file open for writing."""

import ctypes
import logging
import multiprocessing as mp
import multiprocessing.queues
import socket
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class NamedQueue(multiprocessing.queues.Queue):
    def __init__(self, topic):
        super().__init__(ctx=mp.get_context())
        self.topic = topic


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        self.wfile.write(b"served")


def work(server, logger, libc, queue, file):
    with socket.create_connection(server.server_address) as client:
        server.handle_request()
        print(client.recv(6).decode())
    logger.debug("hidden")
    logger.info("paid")
    print(libc.abs(-3), libc.atof(b"5.5").__floor__())
    print(queue.topic)
    print("worker", file=file, flush=True)


if __name__ == "__main__":
    logger = logging.Logger("AUDIT", logging.INFO)
    logger.addHandler(handler := logging.StreamHandler(sys.stdout))
    handler.setFormatter(logging.Formatter("%(name)s %(message)s"))
    libc = ctypes.CDLL(None)
    libc.atof.restype = ctypes.c_double
    with HTTPServer(("127.0.0.1", 0), Handler) as server, open("out.txt", "w") as file:
        print("before", file=file, flush=True)
        worker = mp.Process(target=work, args=(server, logger, libc, NamedQueue("orders"), file))
        worker.start()
        worker.join()
        print("after", file=file)
    with open("out.txt") as file:
        print(file.read().split())
