"""Three epochs with four workers. Prints their times, and the proportional memory of all child processes."""

import json
import time

import psutil
from torch.utils.data import DataLoader


def epoch(loader):
    began, total, memory = time.perf_counter(), 0, 0
    for number, batch in enumerate(loader, 1):
        total += int(batch.sum())
        if number == len(loader):
            paused = time.perf_counter()
            memory = sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))
            began += time.perf_counter() - paused
    return time.perf_counter() - began, total, memory >> 20


def measure(dataset, batch_size):
    loader = DataLoader(dataset, batch_size=batch_size, num_workers=4)
    seconds, totals, memories = zip(*(epoch(loader) for _ in range(3)), strict=True)
    print(json.dumps({"seconds": seconds, "total": sum(totals), "megabytes": max(memories)}))
