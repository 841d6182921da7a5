"""Sends a worker tensors of every sort, which it compares with those of its own import."""

import multiprocessing as mp
import warnings

import torch

warnings.simplefilter("ignore")


def every_sort():
    dense = torch.eye(200)
    return {
        "dense": dense,
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "bsc": dense.to_sparse_bsc((2, 2)),
        "lazy": torch.nn.LazyLinear(3),
        "quantized": torch.quantize_per_tensor(dense, 0.5, 0, torch.qint8),
        "meta": torch.empty(200, 200, device="meta"),
        "nested": torch.nested.nested_tensor([dense[0], dense[1, :5]]),
    }


OWN = every_sort()


def describe(tensor):
    if getattr(tensor, "is_quantized", False):  # torch itself sends one without its scale
        return tensor.dtype, tensor.shape
    return repr(tensor)


def work(sent):
    print("differing:", [name for name in OWN if describe(sent[name]) != describe(OWN[name])])


if __name__ == "__main__":
    mp.Process(target=work, args=(every_sort(),)).start()
