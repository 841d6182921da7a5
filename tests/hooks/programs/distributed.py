"""Each rank sums a loader whose collate_fn is a lambda."""

import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

if __name__ == "__main__":
    dist.init_process_group("gloo")
    total = sum(
        DataLoader(
            range(3),
            num_workers=1,
            collate_fn=lambda rows: torch.tensor(rows),
            multiprocessing_context="spawn",
        )
    )
    dist.all_reduce(total)
    os.write(1, b"%d\n" % total.item())
    dist.destroy_process_group()
