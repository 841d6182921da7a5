"""A worker writes through some arrays, and prints what it sees through others that overlap them."""

import multiprocessing as mp

import numpy as np


class Scan(np.ndarray):
    pass


def work(views, wholes, columns, scan):
    for whole in wholes:
        whole *= -1
    for view in views:
        print(view.ravel()[[0, -1]], view.strides, view.flags.writeable, view.flags.aligned)
    print([column[-1] for column in columns], scan.spacing, scan[0])


if __name__ == "__main__":
    small, large, table = (
        np.arange(1.0, 7),
        np.arange(1.0, 30_001).reshape(100, -1),
        np.ones((500, 500)).cumsum(1),
    )
    windows = np.lib.stride_tricks.sliding_window_view(large[5], 3)
    views = [
        small.view("B")[7:],
        small[2:3],
        large[::-7, ::-2],
        large.T,
        windows,
        np.broadcast_to(small, (2, 6)),
    ]
    (scan := small.view(Scan)).spacing = 0.5
    worker = mp.Process(target=work, args=(views, [small[1:], large], [table[:, 3], table[:, -1]], scan))
    worker.start()
    worker.join()
    print(small, large.sum(), worker.exitcode)
