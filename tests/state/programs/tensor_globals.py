"""Globals that overlap the payload or one another, and globals on a stand-in for CUDA."""

import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy
import torch

# Meta tensors play the part: they go through the same table of reducers, and this one speaks up.
KEPT, STALE = torch.ones(1, device="meta"), torch.ones(2, device="meta")
KEPT.owner = STALE.owner = __name__


def rebuild(cls, shape):
    tensor = torch.ones(shape, device="meta")
    return tensor if cls is torch.Tensor else cls(tensor)


def reduce_aloud(tensor):
    print("sent", tensor.numel(), flush=True)
    return rebuild, (type(tensor), tuple(tensor.shape))


def overlaps(part):
    TABLE[0] = RAW[1] = 5
    print(part[0], ALIAS[1].item())


def looks():
    if MODEL is not None:
        print(MODEL.in_features, CONFIG["size"])


def computes():
    print(MODEL(CONFIG["mean"]).shape, KEPT.owner, hasattr(STALE, "owner"))


def later(_):
    return MODEL.weight.shape


def unforeseen(_):
    return CONFIG["std"].shape


def run(target, *args):
    (worker := mp.Process(target=target, args=args)).start()
    worker.join()


if __name__ == "__main__":
    TABLE, RAW = numpy.zeros(3), numpy.zeros(2)
    ALIAS = torch.from_numpy(RAW)
    run(overlaps, TABLE[:2])
    for cls in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(cls, reduce_aloud)
    MODEL = torch.nn.Linear(3, 4, bias=False, device="meta")
    CONFIG = {"size": 7, "mean": torch.ones(3, device="meta"), "std": torch.ones(9, device="meta")}
    STALE += 1
    run(looks)
    run(computes)
    with ProcessPoolExecutor(1) as executor:
        executor.submit(looks).result()
    with mp.Pool(1) as pool:
        print(pool.map(later, [0]))
        for task in [unforeseen]:
            pool.map(task, [0])
