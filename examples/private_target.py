"""The target is a double-underscore method, which the worker looks up under the wrong name."""

import multiprocessing


class WordCounter:
    def __init__(self, text):
        self.text = text

    def __count(self):
        print(len(self.text.split()), "words")

    def count_in_background(self):
        worker = multiprocessing.get_context("spawn").Process(target=self.__count)
        worker.start()
        return worker


if __name__ == "__main__":
    WordCounter("one two three").count_in_background().join()
