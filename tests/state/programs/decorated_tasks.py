import functools
import multiprocessing as mp

FIRST = SECOND = 0


def logged(function):
    return functools.wraps(function)(lambda: function())


@logged
def first():
    return FIRST


@logged
def second():
    return SECOND


if __name__ == "__main__":
    FIRST, SECOND = 1, 2
    with mp.Pool(1) as pool:
        print(pool.apply(first), pool.apply(second))
