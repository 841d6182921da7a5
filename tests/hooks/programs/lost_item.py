"""The second of three items cannot be pickled."""

import multiprocessing as mp
import threading

from waiting import outcome


def produce(queue):
    for item in (1, {"bad": threading.Lock()}, 3):
        queue.put_nowait(item)


if __name__ == "__main__":
    queue = mp.JoinableQueue(5)
    mp.Process(target=produce, args=(queue,)).start()
    for _ in range(2):
        print(queue.get())
        queue.task_done()
    outcome(lambda: queue.get(timeout=0.05), "item['bad']", "queue.put_nowait(item)")
    outcome(queue.get_nowait)
    queue.join()
