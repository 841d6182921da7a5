"""A pool may come to have more workers than it was made with."""


def test_a_program_can_add_workers(run, method):
    run(
        """
        def meet(_):
            return barrier.wait(20)
        def keep(shared):
            global barrier
            barrier = shared
        if __name__ == "__main__":
            with mp.Pool(1, keep, (mp.Barrier(3),)) as pool:
                pool._processes = 3
                pool._repopulate_pool()
                print(sorted(pool.map(meet, range(3), 1)))
        """,
        method=method,
    ).printed("[0, 1, 2]")
