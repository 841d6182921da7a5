"""A model with a lock, served by service_streamer."""

import threading

from service_streamer import Streamer


class Model:
    def __init__(self):
        self.lock = threading.RLock()

    def predict(self, batch):
        with self.lock:
            return [2 * n for n in batch]


if __name__ == "__main__":
    streamer = Streamer(Model().predict, batch_size=4, max_latency=0.01)
    print(streamer.predict([1, 2, 3]))
    streamer.destroy_workers()
