"""Several processes append to one file. On Windows, Python's own way of doing so loses lines."""


def test_no_line_is_lost(run):
    run("appenders.py", "--fix", "--report", "report").printed("1200 1200", "1200")
