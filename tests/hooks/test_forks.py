"""A fork while another thread is inside spawnsafe."""


def test_a_fork_in_the_middle_of_a_feeders_late_import_does_not_hang_the_child(run):
    run("fork_during_import.py", "--fix", method="fork").printed("heard")


def test_a_fork_while_a_feeder_announces_a_repair_does_not_hang_the_child(run):
    run(
        """
        import warnings
        showing = threading.Event()
        def linger(message, category, *where):
            if category is spawnsafe.TransferWarning:
                showing.set()
                time.sleep(0.3)
        warnings.showwarning = linger
        (queue := mp.Queue()).put(lambda: 1)
        assert showing.wait(10)
        (worker := mp.Process(target=warnings.warn, args=("from the child",))).start()
        worker.join(10)
        print(worker.exitcode)
        worker.kill()
        """,
        "--fix",
        method="fork",
    ).printed("0")
