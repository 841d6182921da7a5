import multiprocessing as mp

PATH, BUDGET = ["top"], 64


def descend(depth):
    global BUDGET
    PATH.append(depth)
    BUDGET //= 2
    if depth == 2:
        print(PATH, BUDGET)
    else:
        worker = mp.Process(target=descend, args=(depth + 1,))
        worker.start()
        worker.join()


if __name__ == "__main__":
    PATH[0] = "study"
    descend(0)
    print(PATH, BUDGET)
