"""Sends large plain data to one worker after another, with a small change before each."""

import dataclasses
import hashlib
import multiprocessing
import typing
import weakref

import heavy  # noqa: F401 (so that there is a template)

UNKNOWN = {"name": "unknown"}


@dataclasses.dataclass
class Sample:
    box: list


class Crowd(Sample):
    pass


class Pair(typing.NamedTuple):
    number: int
    tags: set


class Dataset:
    def __init__(self):
        self.padding = "".join(["<", "pad>"])
        self.rows = [{"label": 1, "text": self.padding, "kind": UNKNOWN} for _ in range(2500)]
        self.samples = [Sample([0.0]) for _ in range(500)]
        self.pairs = {number: Pair(number, set()) for number in range(500)}
        self.current = self.rows[3]


class Counting:
    """Its hook changes the data halfway through a payload."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __reduce__(self):
        self.dataset.rows[3]["label"] += 1
        self.dataset.rows[4]["label"] += 1
        return int, ()


def describe(data):
    text = repr((data.rows, data.samples, data.pairs))
    aliases = (
        data.current is data.rows[3],
        data.padding is data.rows[0]["text"],
        data.rows[0]["kind"] is UNKNOWN,
    )
    return hashlib.sha256(text.encode()).hexdigest(), aliases, data.rows[3]["label"], data.rows[4]["label"]


def tell(results, *arguments):
    description, dropped = describe(data := arguments[-1]), weakref.ref(data.samples.pop())
    results.put((description, dropped()))


def send(*arguments):
    results = multiprocessing.SimpleQueue()
    (worker := multiprocessing.Process(target=tell, args=(results, *arguments))).start()
    worker.join()
    return results.get()


def main():
    data = Dataset()
    send(data)
    for change in (
        lambda: None,
        lambda: data.rows[2400].update(label=True),
        lambda: data.rows[9].update(sort=data.rows[9].pop("kind")),
        lambda: data.samples[1].box.insert(0, data.samples[0].box.pop()),
        lambda: setattr(data.samples[7], "__class__", Crowd),
        lambda: data.pairs[5].tags.add(1),
        lambda: data.rows.__setitem__(3, dict(data.rows[3])),
    ):
        change()
        print(send(data) == (describe(data), None))
    print(*send(data.rows[3], Counting(data), data)[0][2:])


if __name__ == "__main__":
    main()
