"""Uses each channel once, with nothing that needs a repair."""

import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor


def relay(queue, end):
    end.send(queue.get() + 1)


if __name__ == "__main__":
    mp.set_start_method("spawn")
    print("the copy" if "site-packages" in mp.__file__ else mp.__file__)
    queue, (ours, theirs) = mp.Queue(), mp.Pipe()
    (worker := mp.Process(target=relay, args=(queue, theirs))).start()
    theirs.close()
    queue.put(1)
    print(ours.recv())
    worker.join()
    print(worker.exitcode)
    with mp.Pool(1) as pool:
        print(pool.map(abs, [-3, -4]))
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(abs, -5).result())
