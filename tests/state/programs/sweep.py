import multiprocessing as mp
from collections import deque

TRIAL = {"rate": 0, "history": deque(maxlen=2)}


def work(results):
    results.put((TRIAL["rate"], list(TRIAL["history"])))


if __name__ == "__main__":
    results, workers = mp.Queue(), []
    for rate in (1, 2, 0):
        TRIAL["rate"] = rate
        TRIAL["history"].append(rate)
        workers.append(mp.Process(target=work, args=(results,)))
        workers[-1].start()
    print(sorted(results.get(timeout=60) for _ in workers))
