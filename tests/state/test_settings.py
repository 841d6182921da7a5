"""State outside the program's modules."""

LOGS = """
    import logging
    def work(level):
        logging.getLogger("app").log(level, "worker")
    if __name__ == "__main__":
        logging.basicConfig(filename="log.txt", filemode="w", level=logging.INFO, format="%(message)s")
        logging.info("before")
        with mp.Pool(1) as pool:
            pool.apply(work, ({},))
        logging.info("after")
        print(*open("log.txt").read().split())
"""


def test_no_warning_if_the_worker_does_not_log(run, afresh):
    source = LOGS.format(20).replace('logging.getLogger("app").log(level, "worker")', "pass")
    run(source, method=afresh).printed("before after").quietly()


def test_explain_mode_warns_of_the_set_up_that_a_worker_lacks(run, afresh):
    run(LOGS.format(20), method=afresh).printed("before after").said("logging", "program.py:6")


def test_fix_mode_carries_the_logging_set_up(run, afresh):
    run(LOGS.format(20), "--fix", method=afresh).printed("before worker after")


ENVIRONMENT = """
    def work(name):
        print(os.environ.get(name))
    if __name__ == "__main__":
        for value in "ab":
            os.environ["DEPOT"] = value
            (worker := mp.Process(target=work, args=({!r},))).start()
            worker.join()
"""


def test_no_warning_of_a_stale_variable_that_is_not_read(run):
    run(ENVIRONMENT.format("UNSET"), method="forkserver").printed("None", "None").quietly()


def test_a_fork_servers_stale_variable_is_never_read_in_silence(run):
    outcome = run(ENVIRONMENT.format("DEPOT"), method="forkserver")
    assert outcome.out.split() == ["a", "b"] or "os.environ['DEPOT']" in outcome.err


def test_fix_mode_carries_the_environment_past_a_fork_server(run):
    run(ENVIRONMENT.format("DEPOT"), "--fix", method="forkserver").printed("a", "b")
