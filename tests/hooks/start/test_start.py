"""A worker that cannot start."""

import sys

import pytest


def test_the_error_is_the_original_with_one_report(run):
    outcome = run("""
        if __name__ == "__main__":
            mp.Process(target=print, args=({"a": [threading.Lock()]},)).start()
    """).stopped(
        "TypeError: cannot pickle '_thread.lock' object\n\nspawnsafe: a worker cannot start under 'spawn'"
    )
    assert outcome.err.count("Traceback") == 1 and "when serializing" not in outcome.err
    assert outcome.err.count("hooks") == (
        sys.version_info < (3, 11)
    )  # there a bare `raise` restores its frame


@pytest.mark.needs("torch")
def test_torch_spawn(run):
    run("""
        import torch.multiprocessing
        def train(rank, state): pass
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, args=({"step": lambda: 1},))
    """).stopped("1. args[0]['step']   lambda")


def test_a_payload_that_fails_to_load_does_not_block_the_start(run, afresh):
    run(
        """
        class Caption:
            def __init__(self): self.good = False
            def __setstate__(self, state): assert state["good"]
        if __name__ == "__main__":
            payload = [Caption()], bytes(5_000_000), ["x" * 100_000]
            (worker := mp.Process(target=print, args=payload)).start()
            worker.join()
            print(worker.exitcode)
        """,
        method=afresh,
    ).printed("1").said("args[0][0]")


def test_a_failed_import_does_not_block_a_large_payload(run):
    run("""
        first = 1 / 0 if mp.current_process().name.startswith("Process") else 1
        if __name__ == "__main__":
            (worker := mp.Process(target=print, args=([first], bytes(5_000_000), ["x" * 100_000]))).start()
            worker.join()
            print(worker.exitcode)
    """).printed("1").said("ZeroDivisionError")
