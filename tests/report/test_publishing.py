"""Findings reach the report file and stderr, once each."""

import json
import sys

import pytest


def test_the_report_file_has_the_findings_of_every_process(run):
    (run.folder / "report.jsonl").write_text("from an earlier run")
    source = """
        def fail(item):
            try:
                mp.Pipe()[0].send(item or {"child": threading.Lock()})
            except TypeError:
                os.chdir("..")
        if __name__ == "__main__":
            fail({"parent": threading.Lock()})
            (child := mp.Process(target=fail, args=(None,))).start()
            child.join()
    """
    run(source, "--report", "report.jsonl").printed()
    rows = [json.loads(line) for line in (run.folder / "report.jsonl").read_text().splitlines()]
    assert [row["path"] for row in rows] == ["item['parent']", "item['child']"]
    assert rows[0]["pid"] != rows[1]["pid"]


def test_an_unwritable_report_file(run):
    outcome = run("\nmp.Pipe()[0].send([threading.Lock()])", "--report", "no/such/folder").stopped(
        "cannot pickle", "item[0]"
    )
    assert outcome.err.count("cannot write the report") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="the ledger has no lock there")
def test_of_workers_that_meet_the_same_repair_at_once_only_one_announces_it(run):
    run("""
        from spawnsafe.system import said
        def race(barrier, firsts):
            for key in range(300):
                barrier.wait()
                if said.is_first(str(key)):
                    with firsts.get_lock():
                        firsts.value += 1
        if __name__ == "__main__":
            barrier, firsts = mp.Barrier(3), mp.Value("i")
            workers = [mp.Process(target=race, args=(barrier, firsts)) for _ in range(3)]
            for step in (mp.Process.start, mp.Process.join):
                list(map(step, workers))
            print(firsts.value)
    """).printed("300")
