import pytest

pytestmark = pytest.mark.needs("multiprocess")


def test_workers_get_what_forked_ones_do(run, method):
    run("inherited.py", "--fix", args=[method]).printed("[10, 20] 499999", "queued piped", "25")


TASK = """
    import multiprocess, zlib
    if __name__ == "__main__":
        kit = {"lock": threading.Lock(), "call": lambda: 1, "packer": zlib.compressobj()}
        with multiprocess.get_context("spawn").Pool(1) as pool:
            print(pool.map(len, [kit]))
"""


def test_the_report_names_only_what_dill_cannot_send(run):
    run(TASK).stopped("a pool task cannot be sent: 1 thing to fix", "item['packer']")


def test_a_task_is_repaired(run):
    run(TASK, "--fix").printed("[3]")


def test_a_start_is_explained(run):
    run("""
        import multiprocess, zlib
        if __name__ == "__main__":
            multiprocess.get_context("spawn").Process(target=len, args=([zlib.compressobj()],)).start()
    """).stopped("a worker cannot start under 'spawn'", "args[0][0]")


@pytest.mark.needs("datasets")
def test_datasets_map(run):
    run.write('\nPREFIX = "none"\ndef label(row): return {"label": PREFIX + str(row["n"])}', "labels.py")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(run.folder)}
    run("mapped_dataset.py", "--fix", env=offline).printed("['train1', 'train2']")


def test_a_start_shares_what_fork_would_and_dill_would_copy(run):
    source = """
        import multiprocess
        def work(queue, log, event):
            log.write("worker")
            log.flush()
            queue.put((queue is QUEUE, event.is_set()))
        if __name__ == "__main__":
            print(multiprocess.get_start_method(), end=" ")
            QUEUE, log = multiprocess.Queue(), open("log", "w")
            log.write("parent ")
            (worker := multiprocess.Process(target=work, args=(QUEUE, log, threading.Event()))).start()
            print(QUEUE.get(timeout=60), open("log").read())
            worker.join()
    """
    run(source, "--fix").printed("spawn (True, False) parent worker")


@pytest.mark.unmeasured  # coverage.py replaces the os._exit that it sends
def test_nothing_is_waited_for_in_vain(run):
    run("unloadable.py", "--fix", args=["multiprocess"]).printed(
        "Short", "KeyError", "KeyError", "TransferError", "TimeoutError", "TransferError", "TypeError"
    )
