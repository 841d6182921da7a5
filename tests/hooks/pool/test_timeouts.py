"""A wait with a timeout ends as it does in plain Python, with the report."""

import pytest


@pytest.mark.unmeasured
def test_a_lost_task_times_out(run):
    outcome = run("timed_waits.py")
    outcome.printed("TimeoutError", "TimeoutError", "1", "TimeoutError", "False", "TransferError")
    outcome.said("a task is lost", "exited with code 3", "exited with code 4")


def test_a_tasks_own_error_is_not_a_timeout(run):
    run("""
        if __name__ == "__main__":
            with mp.Pool(1) as pool:
                try:
                    pool.apply_async(int, ["x"]).get(30)
                except ValueError:
                    print("its own")
    """).printed("its own").quietly()
