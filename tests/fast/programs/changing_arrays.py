"""Sends many small arrays and tensors to one pool after another, with a small change before each."""

import multiprocessing

import numpy
import torch

TAIL = None


def tell(results, arrays, tensors, names, views):
    before = sum(int(each.sum()) for each in (*arrays, *tensors)), arrays[9].shape, tensors[9].shape, names[7]
    for view in (*views, TAIL):
        view[0] = 50
    arrays.pop(20).resize(9)
    results.put((*before, *(int(each[1]) for each in (arrays[1], arrays[2], arrays[3], tensors[1]))))


if __name__ == "__main__":
    arrays, tensors = [numpy.arange(4) for _ in range(600)], [torch.arange(4) for _ in range(300)]
    names = numpy.array([str(number) for number in range(100)], dtype=object)
    views, TAIL = (arrays[1][1:], torch.from_numpy(arrays[2][1:]), tensors[1][1:]), arrays[3][1:]
    for change in (
        lambda: None,
        lambda: None,
        lambda: arrays[599].fill(2),
        lambda: arrays[9].resize((2, 2)),
        lambda: tensors[299].data.add_(1),
        lambda: tensors[9].unsqueeze_(0),
        lambda: names.put(7, "new"),
    ):
        change()
        results = multiprocessing.SimpleQueue()  # a new one, as a worker may be ended while it holds the lock
        with multiprocessing.Pool(2, tell, (results, arrays, tensors, names, views)):
            print(*{results.get() for _ in range(2)})
