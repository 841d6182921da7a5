"""One rank under torchrun. It shards its data in a DataLoader worker, which then tries a collective."""

import json
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

import spawnsafe


class Shards(IterableDataset):
    def __iter__(self):
        rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        yield from range(rank, 8, size)
        dist.all_reduce(torch.ones(1))


if __name__ == "__main__":
    spawnsafe.install(fix=True)
    dist.init_process_group("gloo")
    rows, failure = [], ""
    try:
        for row in DataLoader(Shards(), batch_size=None, num_workers=1, multiprocessing_context="spawn"):
            rows.append(row)
    except Exception as error:
        failure = str(error)
    dist.all_reduce(total := torch.tensor(sum(rows)))
    result = {"rows": rows, "failure": failure, "total": total.item()}
    Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(result))
    dist.destroy_process_group()
