"""A DataLoader whose augmentations are lambdas."""

import torch
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self, strengths):
        self.augmentations = [lambda image, amount=amount: image + amount for amount in strengths]

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.augmentations[index % len(self.augmentations)](torch.tensor(index))


if __name__ == "__main__":
    for batch in DataLoader(
        Images([10, 20, 30]), batch_size=2, num_workers=1, multiprocessing_context="spawn"
    ):
        print(batch.tolist())
