import torch.multiprocessing
from torch.utils.data import DataLoader

SEEN = []


def rank(_):
    SEEN.append("rank")
    print(SEEN)


def collate(_):
    SEEN.append("loader")
    return SEEN


if __name__ == "__main__":
    SEEN.append("parent")
    torch.multiprocessing.spawn(rank)
    for batch in DataLoader([0], num_workers=1, collate_fn=collate, multiprocessing_context="spawn"):
        print(*batch)
