"""Epochs over large arrays or tensors. Usage: loader.py START_METHOD (array | tensors) MEGABYTES"""

import multiprocessing
import sys

import numpy
import torch
from epochs import measure


class Samples:
    def __init__(self, kind, size):
        self.labels = [{"name": f"{n:08}", "label": n % 7} for n in range(20_000)]
        self.rows = numpy.ones((size, 1 << 20), "B")
        if kind == "tensors":
            self.rows = [torch.from_numpy(row).clone() for row in self.rows]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return int(self.rows[index][::4096].sum()) + self.labels[index]["label"]


if __name__ == "__main__":
    method, kind, size = sys.argv[1:]
    if method == "preloaded":
        multiprocessing.set_forkserver_preload(["numpy", "torch"])
    multiprocessing.set_start_method(method.replace("preloaded", "forkserver"))
    measure(Samples(kind, int(size)), batch_size=4)
