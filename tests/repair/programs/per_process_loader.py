"""A dataset opens four kinds of handle in the parent and in each worker."""

import sqlite3
import sys

import h5py
import lmdb
import sqlalchemy
from torch.utils.data import DataLoader

import spawnsafe


class Data:
    @spawnsafe.per_process
    def file(self):
        return h5py.File("data.h5")

    @spawnsafe.per_process
    def env(self):
        return lmdb.open("data.lmdb", readonly=True, lock=False)

    @spawnsafe.per_process
    def db(self):
        return sqlite3.connect(":memory:")

    @spawnsafe.per_process
    def engine(self):
        return sqlalchemy.create_engine("sqlite://")

    def __len__(self):
        return 2

    def __getitem__(self, i):
        with self.env.begin() as transaction, self.engine.connect() as connection:
            stored = int(transaction.get(b"k")) + connection.scalar(sqlalchemy.text("select 100"))
        return int(self.file["x"][i]) + stored + self.db.execute("select 1000").fetchone()[0]


if __name__ == "__main__":
    with h5py.File("data.h5", "w") as file, lmdb.open("data.lmdb") as env, env.begin(write=True) as writing:
        file["x"] = [1, 2]
        writing.put(b"k", b"10")
    data = Data()
    print(
        data[0],
        [int(n) for n in DataLoader(data, num_workers=2, multiprocessing_context=sys.argv[1])],
        data[1],
    )
