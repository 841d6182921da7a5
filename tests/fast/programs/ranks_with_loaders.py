"""Each rank is sent a dataset with a large array, and reads it for two epochs through a loader's worker."""

import os

import numpy
import torch
from torch.utils.data import DataLoader


class Rows:
    def __init__(self):
        self.rows = numpy.arange(4).repeat(50_000).reshape(4, -1)
        self.first = lambda row: int(row[0])

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        value = self.first(self.rows[index])
        self.rows[index] = -1  # stays in this worker
        return value


def rank(number, dataset):
    loader = DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    before = list(loader)
    dataset.rows += number + 1  # reaches this rank's next worker, and no other rank's
    is_seen = list(loader) == [value + number + 1 for value in before]
    os.write(1, f"{before} {is_seen}\n".encode())


if __name__ == "__main__":
    torch.multiprocessing.spawn(rank, args=(Rows(),), nprocs=2)
