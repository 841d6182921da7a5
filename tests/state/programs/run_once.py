import csv
import multiprocessing as mp

IS_READY, STEPS = False, []


def set_up():
    global IS_READY
    if not IS_READY:
        csv.register_dialect("ours", delimiter=";")
        STEPS.append("dialect")
        IS_READY = True


def work():
    set_up()
    return csv.get_dialect("ours").delimiter, STEPS


if __name__ == "__main__":
    set_up()
    with mp.Pool(1) as pool:
        print(pool.apply(work))
