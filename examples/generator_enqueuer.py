"""A local function fills a queue from a generator, as Keras's enqueuer did."""

import multiprocessing

context = multiprocessing.get_context("spawn")


def batches(count):
    for number in range(count):
        yield [number] * 2


class Enqueuer:
    def __init__(self, generator):
        self.generator = generator
        self.queue = context.Queue()

    def __iter__(self):
        def fill():
            for batch in self.generator:
                self.queue.put(batch)
            self.queue.put(None)

        worker = context.Process(target=fill)
        worker.start()
        yield from iter(self.queue.get, None)
        worker.join()


if __name__ == "__main__":
    print(list(Enqueuer(batches(3))))
