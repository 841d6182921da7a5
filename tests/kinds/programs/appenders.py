"""Four processes append to a carried file, a log and the report at once. Prints how many lines there are."""

import json
import logging
import multiprocessing as mp
from pathlib import Path

from spawnsafe.report import publish
from spawnsafe.report.model import Finding, Report

LINES = 300


def write(files, name, together):
    together.wait(60)
    for number in range(LINES):
        print(name, number, file=files[0], flush=True)
        logging.warning("%s %s", name, number)
        publish.record(Report("a test", [Finding(f"{name} {number}", "test", "", "", "", "carried")]))


if __name__ == "__main__":
    logging.basicConfig(filename="log")
    together = mp.Barrier(4)
    with open("lines", "a") as file:
        workers = [mp.Process(target=write, args=([file], name, together)) for name in "abc"]
        for worker in workers:
            worker.start()
        write([file], "parent", together)
        for worker in workers:
            worker.join()
    findings = map(json.loads, Path("report").read_text().splitlines())
    print(*(len(set(Path(name).read_text().splitlines())) for name in ("lines", "log")))
    print(len({each["path"] for each in findings if each["kind"] == "test"}))
