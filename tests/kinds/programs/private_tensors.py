"""Workers edit tensors of many sorts in place. What they and the parent then see must be as under fork.

With `macos`, as on that system.
"""

import multiprocessing as mp
import os
import resource
import sys
import warnings

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

if "macos" in sys.argv:
    from spawnsafe.kinds import maps

    maps._KERNELS_LIST = "/no/such/list"
    vars(os).pop("memfd_create", None)
    torch.multiprocessing.set_sharing_strategy("file_system")


class Images(Dataset):
    def __init__(self):
        self.pixels = torch.full((2, 4096), 255.0)
        self.rows = list(self.pixels)
        self.tokens = [torch.tensor([number]) for number in range(600)]
        self.pair = (pair := torch.zeros(2)), pair[1:]
        self.crops = [torch.ones(2048) for _ in range(600)]
        labels = np.zeros(3, np.float32)
        self.targets = torch.from_numpy(labels[:2])  # before its array, and before a smaller view of that
        self.first, self.labels = labels[:1], labels
        self.flat = self.pixels[:, 1:].numpy()
        self.flat.flags.writeable = False
        self.norm = torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(1, 1))
        self.visits = torch.zeros(1).share_memory_()

    def __len__(self):
        return 2

    def __getitem__(self, index):
        self.pixels[index] /= 255
        self.crops[index] += 1
        self.visits += 1
        self.labels[index] = 0.5
        assert self.targets[index] == self.first[0] == 0.5
        assert self.flat[index, 0] == 1 and not self.flat.flags.writeable
        assert self.pair[0].fill_(index)[1] == self.pair[1]
        assert self.norm.weight.abs() == 1
        return self.rows[index][0] + sum(self.tokens)[0] + sum(crop[-1] for crop in self.crops)


def sorts():
    dense = torch.eye(3)
    named = torch.nn.Parameter(torch.ones(2))
    named.label, named.grad = "bias", torch.full((2,), 3.0)
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    return {
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "quantized": torch.quantize_per_tensor(dense, 0.5, 1, torch.quint8),
        "meta": torch.empty(2, device="meta"),
        "nested": nested,
        "lazy": torch.nn.LazyLinear(2),
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "empty": torch.empty(0, 3),
        "half": torch.arange(5000, dtype=torch.bfloat16)[7::1000],
        "numpy": torch.from_numpy(np.arange(2000))[-2:],
        "named": named,
        "file": torch.from_file(__file__, shared=False, size=4, dtype=torch.uint8),
    }


def show(tensors):
    print(tensors, tensors["named"].label, tensors["named"].grad)
    tensors["numpy"].zero_()
    print(tensors["empty"].resize_(2).fill_(1))


def mark(tensors):
    for tensor in tensors:
        tensor += 1


def in_worker(context, function, argument):
    worker = context.Process(target=function, args=(argument,))
    worker.start()
    worker.join()
    assert worker.exitcode == 0


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # OpenMP hangs in a forked child
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    images = Images()
    for _ in range(2):
        print([each.item() for each in DataLoader(images, num_workers=1)])
        images.crops[-1] += 10
    print(images.pixels[0, 0], images.visits, images.pixels.is_shared())

    in_worker(mp, show, tensors := sorts())
    print(tensors["numpy"])
    raw, on_disk = mp.RawArray("f", 1), np.memmap("on_disk", "f", "w+", shape=3)
    in_worker(mp, mark, [torch.frombuffer(raw, dtype=torch.float32), torch.from_numpy(on_disk[1:])])
    print(raw[0], on_disk)
