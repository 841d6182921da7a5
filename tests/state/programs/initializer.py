import multiprocessing as mp

ROLE, TABLE = None, {}


def prepare(table):
    global ROLE
    ROLE = "worker"
    TABLE.update(table)


def work():
    return ROLE, TABLE


if __name__ == "__main__":
    ROLE, TABLE["a"] = "parent", 1
    with mp.Pool(1, prepare, ({"a": 2},)) as pool:
        print(pool.apply(work))
