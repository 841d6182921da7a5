"""Three epochs with four workers. Prints their times, and the proportional memory of all child processes."""

import json
import multiprocessing
import sys
import time
from dataclasses import dataclass

import numpy
import psutil
import torch
from torch.utils.data import DataLoader


@dataclass
class Sample:
    name: str
    label: int


RECORDS = {
    "paths": lambda n: (f"{n:08}", n % 7),
    "records": lambda n: {"name": f"{n:08}", "label": n % 7},
    "objects": lambda n: Sample(f"{n:08}", n % 7),
    "small tensors": lambda n: torch.full((32,), n % 7),
}


class Samples:
    def __init__(self, kind, size):
        self.labels = list(
            map(RECORDS.get(kind, RECORDS["records"]), range(size if kind in RECORDS else 20_000))
        )
        self.rows = numpy.ones((16 if kind in RECORDS else size, 1 << 20), "B")
        if kind == "tensors":
            self.rows = [torch.from_numpy(row).clone() for row in self.rows]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return int(self.rows[index][::4096].sum()) + len(repr(self.labels[index]))


def epoch(loader):
    began, total, memory = time.perf_counter(), 0, 0
    for number, batch in enumerate(loader, 1):
        total += int(batch.sum())
        if number == len(loader):
            paused = time.perf_counter()
            memory = sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))
            began += time.perf_counter() - paused
    return time.perf_counter() - began, total, memory >> 20


if __name__ == "__main__":
    method, kind, size = sys.argv[1:]
    if method == "preloaded":
        multiprocessing.set_forkserver_preload(["numpy", "torch"])
    multiprocessing.set_start_method(method.replace("preloaded", "forkserver"))
    loader = DataLoader(Samples(kind, int(size)), batch_size=4, num_workers=4)
    seconds, totals, memories = zip(*(epoch(loader) for _ in range(3)), strict=True)
    print(json.dumps({"seconds": seconds, "total": sum(totals), "megabytes": max(memories)}))
