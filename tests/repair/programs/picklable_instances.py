"""Sends decorated instances that hold culprits, and then a culprit outside of one."""

import dataclasses
import multiprocessing as mp
import queue
import sys
import threading

import spawnsafe


@spawnsafe.picklable
@dataclasses.dataclass(slots=True)
class Base:
    things: list


class Own(Base):
    def __getstate__(self):
        return self.things

    def __setstate__(self, things):
        self.things = things


class Foreign:
    pass


def work(base, own, foreign, same):
    inbox, scale = base.things
    print(inbox.get(), scale(2), own.things[0](), foreign.lock.acquire(), same is scale)


if __name__ == "__main__":
    mp.set_start_method(sys.argv[1])
    spawnsafe.picklable(Foreign)
    factor, inbox, foreign = 3, queue.Queue(), Foreign()
    inbox.put("mail")
    foreign.lock, scale = threading.Lock(), lambda n: n * factor
    (worker := mp.Process(target=work, args=(Base([inbox, scale]), Own([lambda: 1]), foreign, scale))).start()
    worker.join()
    try:
        mp.Process(target=print, args=(Base([lambda: 1]), [threading.Lock()])).start()
    except TypeError as error:
        print("args[1][0]" in str(error), "lambda" in str(error))
