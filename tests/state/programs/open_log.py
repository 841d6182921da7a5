import multiprocessing as mp
from pathlib import Path

log = open("log.txt", "w")
log.write("header ")
Path("state.txt").write_text("new")


def work():
    print("worker", end=" ", file=log, flush=True)


if __name__ == "__main__":
    Path("state.txt").write_text("saved")
    print("before", end=" ", file=log, flush=True)
    worker = mp.Process(target=work)
    worker.start()
    worker.join()
    print("after", file=log, flush=True)
    print(*Path("log.txt").read_text().split(), Path("state.txt").read_text())
