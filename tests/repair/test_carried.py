"""What a forked worker has, and fix mode has to build for a spawned one."""

import pytest


@pytest.mark.posix
def test_a_worker_has_what_it_has_under_fork(run, method):
    run("carried.py", "--fix", method=method).printed(
        "served", "AUDIT paid", "3 5", "orders", "['before', 'worker', 'after']"
    )


def test_a_buffered_line_is_written_once(run, afresh):
    """A forked worker would have a copy of the buffer."""
    run(
        """
        def work(file):
            file.write("worker ")
        if __name__ == "__main__":
            with open("out.txt", "w") as file:
                file.write("before ")
                (worker := mp.Process(target=work, args=[file])).start()
                worker.join()
                file.write("after")
            print(open("out.txt").read())
        """,
        "--fix",
        method=afresh,
    ).printed("before worker after")


def test_a_file_open_for_writing_is_refused_as_a_tasks_argument(run):
    run(
        """
        if __name__ == "__main__":
            with mp.Pool(1) as pool:
                pool.apply(id, [open("out.txt", "w")])
        """,
        "--fix",
    ).stopped("args[0]", "open for writing")


def test_semaphores_outlive_a_parent_that_does_not_join(run, afresh):
    run(
        """
        def work(lock):
            with lock:
                print("locked")
        if __name__ == "__main__":
            mp.Process(target=work, args=[mp.Lock()]).start()
        """,
        "--fix",
        method=afresh,
    ).printed("locked").quietly()


@pytest.mark.needs("dill")
def test_dill_is_used_though_the_program_has_not_imported_it(run):
    run(
        """
        def work(kit):
            print(kit[0](dict, "a"))
        if __name__ == "__main__":
            print("dill" in sys.modules)
            mp.Process(target=work, args=[[vars(dict)["fromkeys"]]]).start()
        """,
        "--fix",
    ).printed("False", "{'a': None}")
