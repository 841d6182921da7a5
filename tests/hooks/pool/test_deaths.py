"""A pool's worker that dies, which plain Python turns into a hang."""

import pytest


@pytest.mark.parametrize(
    ("death", "told"),
    [
        pytest.param("kill", "SIGKILL", marks=pytest.mark.posix),
        ("_exit", "exited with code 3"),
        ("exit", "SystemExit"),
    ],
)
def test_a_death_in_a_task_fails_the_call_at_once(run, method, death, told):
    run("death_in_a_task.py", args=[death, told], method=method).printed(
        "TransferError", "TransferError", "1"
    )


@pytest.mark.posix
def test_an_idle_worker_that_is_killed_is_replaced(run, method):
    run(
        """
        if __name__ == "__main__":
            with mp.Pool(1) as pool:
                pid = pool.apply(os.getpid)
                time.sleep(0.3)
                os.kill(pid, 9)
                while pid in [worker.pid for worker in pool._pool]:
                    time.sleep(0.01)
                print(pool.apply(os.getpid) != pid)
        """,
        method=method,
    ).printed("True").quietly()


@pytest.mark.posix
def test_workers_killed_at_random_never_hang_the_pool(run, method):
    run("random_kills.py", method=method).printed("done")


def test_planned_exits_are_silent(run, method):
    run(
        """
        if __name__ == "__main__":
            with mp.Pool(2, maxtasksperchild=1) as pool:
                print(pool.map(abs, range(-4, 0), chunksize=1))
                pool.apply_async(time.sleep, (60,))
            pool = mp.Pool(1)
            pool.close(); pool.join()
        """,
        method=method,
    ).printed("[4, 3, 2, 1]").quietly()
