"""What a report shows, and what it keeps out."""

import threading

from spawnsafe import check


class Node:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def test_culprits_that_differ_in_an_index_are_one_entry():
    report = check({"rows": [Node(lock=threading.Lock()) for _ in range(10_000)]})
    assert [(each.path, each.count) for each in report.findings] == [("obj['rows'][0].lock", 10_000)]
    assert "and 9999 more like it" in str(report)


def test_ten_thousand_distinct_culprits_fit_two_screens():
    report = check(Node(**{f"lock{number}": threading.Lock() for number in range(10_000)}))
    assert len(report.findings) == 10_000
    assert len(str(report).splitlines()) < 80


def test_values_stay_out():
    secret = "".join(reversed("2retnuh"))
    assert secret not in str(check({"key": Node(password=secret, lock=threading.Lock())}))


def test_keys_are_escaped_and_cut_short():
    text = str(check({"\x1b[2J\n" + "k" * 500: Node(lock=threading.Lock())}))
    assert "\x1b" not in text and "k" * 40 not in text


def test_a_credential_on_the_culprits_line_is_masked():
    class_of_client = Node()
    class_of_client.connection = (threading.Lock(), {"password": "hunter2"}, "db://me:hunter2@host")
    assert "hunter2" not in str(check(class_of_client))
