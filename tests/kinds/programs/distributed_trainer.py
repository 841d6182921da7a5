"""A DistributedDataParallel model rides along with collate_fn."""

import torch
from torch import distributed
from torch.utils.data import DataLoader


class Trainer:
    def __init__(self):
        self.offset = 100
        self.model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))

    def collate(self, items):
        return self.offset + max(items)


if __name__ == "__main__":
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    print(list(DataLoader(range(6), batch_size=3, num_workers=1, collate_fn=Trainer().collate)))
    distributed.destroy_process_group()
