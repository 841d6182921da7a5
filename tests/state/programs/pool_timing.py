import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor

SEEN, BULK = [], None


def work():
    SEEN.append(len(BULK))
    return SEEN


if __name__ == "__main__":
    SEEN.append("before")
    BULK = bytes(100_000)
    with mp.Pool(1) as pool:
        SEEN.append("after")
        print(pool.apply(work), pool.apply(work))
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(work).result())
