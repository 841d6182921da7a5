"""A DataLoader whose worker uses the parent's descriptor, and then makes a batch that cannot be sent."""

import os
import sys
import threading

from torch.utils.data import DataLoader
from waiting import outcome


class Rows:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return [threading.Lock()] if index else os.read(900, 1)


if __name__ == "__main__":
    batches = iter(DataLoader(Rows(), None, num_workers=1, timeout=60))
    outcome(batches.__next__, *["a descriptor that it does not have"] * (sys.version_info >= (3, 11)))
    batches._timeout = 0.5  # now that the worker is up
    outcome(batches.__next__, "timed out")
