"""The seed of string hashes."""

import pytest

HASHES = """
    def work():
        print(hash("shard"))
    if __name__ == "__main__":
        if sys.argv[1:]:
            spawnsafe.install(fix=True)
            mp.set_start_method(sys.argv[1])
        work()
        for _ in range(2):
            (worker := mp.Process(target=work)).start()
            worker.join()
"""


@pytest.fixture(autouse=True)
def no_seed(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


def test_parent_and_workers_agree(run, afresh):
    parent, *workers = run(HASHES, "--fix", method=afresh).quietly().out.split()
    assert workers == [parent, parent]


def test_the_seed_is_random_for_each_run(run):
    source = "\nprint(hash('shard'))"
    assert int(run(source, "--fix").out) != int(run(source, "--fix").out)


def test_the_users_own_seed_is_kept(run):
    seed = {"PYTHONHASHSEED": "7"}
    expected = run.python("-c", "print(hash('shard'))", env=seed).out.strip()
    run(HASHES, "--fix", env=seed).printed(expected, expected, expected)


def test_the_program_does_not_see_the_drawn_seed(run, afresh):
    source = HASHES.replace('hash("shard")', 'os.environ.get("PYTHONHASHSEED")')
    run(source, "--fix", method=afresh).printed("None", "None", "None")


def test_after_install_the_workers_agree_with_each_other(run, afresh):
    _, first, second = run.plainly(HASHES, afresh).out.split()
    assert first == second


def test_after_install_a_call_of_hash_is_warned_of(run):
    run.plainly(HASHES, "spawn").said("spawnsafe:", "hash()", run.place_of("hash("), "PYTHONHASHSEED")


def test_after_install_no_warning_if_the_user_has_set_a_seed(run):
    outcome = run.plainly(HASHES, "spawn", env={"PYTHONHASHSEED": "7"}).quietly()
    assert len(set(outcome.out.split())) == 1
