"""Epochs over datasets of common shapes. Usage: shapes.py START_METHOD SHAPE

Each epoch reads 2,000 samples, so that its time is mostly the workers' start.
"""

import multiprocessing
import sys
from collections import defaultdict
from dataclasses import dataclass

import numpy
import torch
from epochs import measure

if sys.argv[2] in ("frame", "object frame", "table"):
    import pandas
    import pyarrow


@dataclass
class Sample:
    file: str
    label: int


def names(count):
    return [f"train/{number:08}.jpg" for number in range(count)]


class Annotations:
    """Like COCO's: nested entries, which several indexes share."""

    def __init__(self):
        categories = [{"id": number, "name": f"thing {number}"} for number in range(80)]
        self.images = {n: {"id": n, "file": name, "size": [640, 480]} for n, name in enumerate(names(20_000))}
        self.entries = [
            {"id": n, "image": self.images[n // 7], "category": categories[n % 80], "outline": [[n / 3] * 16]}
            for n in range(140_000)
        ]
        self.by_id, self.by_image = {entry["id"]: entry for entry in self.entries}, defaultdict(list)
        for entry in self.entries:
            self.by_image[entry["image"]["id"]].append(entry)


class Tokenizer:
    """Like a byte-pair tokenizer that is written in Python."""

    def __init__(self):
        self.words = [f"word{number}" for number in range(250_000)]
        self.ids = {word: number for number, word in enumerate(self.words)}
        self.merges = {(word[:3], word[3:]): rank for rank, word in enumerate(self.words)}


# How each is built, and how a number is read from it.
SHAPES = {
    "paths": (lambda: [(name, 3) for name in names(1_000_000)], lambda rows, at: rows[at][1]),
    "dicts": (
        lambda: [{"file": name, "label": 3} for name in names(1_000_000)],
        lambda rows, at: rows[at]["label"],
    ),
    "objects": (lambda: [Sample(name, 3) for name in names(300_000)], lambda rows, at: rows[at].label),
    "frame": (
        lambda: pandas.DataFrame({"file": names(1_000_000), "label": 3}),
        lambda rows, at: rows.iat[at, 1],
    ),
    "object frame": (
        lambda: pandas.DataFrame({"file": pandas.Series(names(1_000_000), dtype=object), "label": 3}),
        lambda rows, at: rows.iat[at, 1],
    ),
    "table": (
        lambda: pyarrow.table({"file": names(1_000_000), "label": [3] * 1_000_000}),
        lambda rows, at: rows["label"][at].as_py(),
    ),
    "tensors": (lambda: [torch.full((32,), 3) for _ in range(20_000)], lambda rows, at: rows[at][0]),
    "arrays": (lambda: [numpy.full(32, 3) for _ in range(100_000)], lambda rows, at: rows[at][0]),
    "annotations": (Annotations, lambda data, at: data.by_image[at][0]["category"]["id"]),
    "tokenizer": (Tokenizer, lambda data, at: data.ids[data.words[at]]),
}


class Records:
    def __init__(self, shape):
        self.shape, self.rows = shape, SHAPES[shape][0]()

    def __len__(self):
        return 2_000

    def __getitem__(self, index):
        return int(SHAPES[self.shape][1](self.rows, index * 7))


if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    measure(Records(sys.argv[2]), batch_size=50)
