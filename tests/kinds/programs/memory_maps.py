"""Read-only shards, a private map and a shared one, with few descriptors. With `macos`, as on that system."""

import mmap
import multiprocessing as mp
import os
import resource
import sys

import numpy as np

if "macos" in sys.argv:
    from spawnsafe.kinds import maps

    maps._KERNELS_LIST = "/no/such/list"
    vars(os).pop("memfd_create", None)


def mapped(name, size, access):
    with open(name, "w+b") as file:
        file.truncate(size)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=access), "B")


def work(shards, private, shared, tensor):
    print(sum(int(shard[0]) for shard in shards), shards[-1].flags.writeable, private[0])
    private[1] = shared[1] = 7
    tensor += 1


if __name__ == "__main__":
    import torch

    torch.multiprocessing.set_sharing_strategy("file_system" if "macos" in sys.argv else "file_descriptor")
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    for number in range(150):
        np.save(f"{number}.npy", np.full(4, number))
    shards = [np.load(f"{number}.npy", mmap_mode="r") for number in range(150)]
    private, shared = mapped("private", 64, mmap.ACCESS_COPY), mapped("shared", 96, mmap.ACCESS_WRITE)
    private[0] = 5
    tensor = torch.from_numpy(np.zeros(10_000))
    worker = mp.Process(target=work, args=(shards, private, shared, tensor))
    worker.start()
    worker.join()
    print(private[1], shared[1], tensor.sum().item(), worker.exitcode)
