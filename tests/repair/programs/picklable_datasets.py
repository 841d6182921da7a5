"""Loads and saves decorated datasets that hold a lock, a lambda and a generator."""

import io
import multiprocessing as mp
import sys
import threading

import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset

import spawnsafe


@spawnsafe.picklable
class Items(Dataset):
    def __init__(self):
        self.lock, self.seen, self.double = threading.Lock(), torch.zeros(3).share_memory_(), lambda n: 2 * n

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.seen[index] += 1
        return self.double(index)


@spawnsafe.picklable
class Stream(IterableDataset):
    def __init__(self):
        self.numbers = (n for n in range(2))

    def __iter__(self):
        return self.numbers


if __name__ == "__main__":
    mp.set_start_method(sys.argv[1])
    items = Items()
    loader = DataLoader(ConcatDataset([Subset(items, [1, 2])]), num_workers=1, persistent_workers=True)
    print([int(n) for _ in range(2) for n in loader], items.seen.tolist(), spawnsafe.check(loader).ok)
    print([int(n) for n in DataLoader(Stream(), num_workers=1)])
    del items.double
    torch.save(items, stored := io.BytesIO())
    print(torch.load(io.BytesIO(stored.getvalue()), weights_only=False).lock.acquire())
