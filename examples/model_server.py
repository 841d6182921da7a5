"""A worker is given `model.predict`, and the model holds a lock."""

import multiprocessing
import threading


class Model:
    def __init__(self, weights):
        self.weights = weights
        self._lock = threading.RLock()

    def predict(self, row):
        with self._lock:
            return sum(weight * value for weight, value in zip(self.weights, row, strict=True))


def serve(predict, requests):
    for row in requests:
        print("score", predict(row))


if __name__ == "__main__":
    model = Model([2, 3])
    worker = multiprocessing.get_context("spawn").Process(
        target=serve, args=(model.predict, [(1, 1), (4, 0)])
    )
    worker.start()
    worker.join()
