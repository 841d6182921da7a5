"""An iterator of `itertools` goes on in a worker from where it was, as an argument and as a global."""

import pytest

PROGRAM = """
    from itertools import chain, count, cycle, islice, repeat
    def make():
        return [count(3, 0.5), cycle("abc"), cycle([]), repeat("x"), repeat("y", 5), chain("ab", [], "cde")]
    HELD = make()
    def ahead(iterators):
        return [list(islice(each, 7)) for each in iterators]
    def work(given):
        return ahead(given), ahead(HELD)
    if __name__ == "__main__":
        given = make()
        for each in (*given, *HELD):
            list(islice(each, int(sys.argv[1])))
        with mp.Pool(1) as pool:
            print(pool.apply(work, [given]) == work(given))
"""


@pytest.mark.parametrize("taken", [0, 1, 3, 4, 8])
def test_it_goes_on_from_where_it_was_and_the_parents_is_unchanged(run, taken):
    run(PROGRAM, "--fix", args=[taken]).printed("True")
