"""What is left behind raises when it is used, and not before."""

import copy
import operator
import pickle

import pytest

import spawnsafe
from spawnsafe.kinds.placeholder import Placeholder


def test_what_rides_along_does_no_harm_until_it_is_used(run):
    outcome = run(
        """
        import zlib
        def work(kit):
            print(isinstance(kit["thread"], threading.Thread))
            kit["write"](b"lost")
        if __name__ == "__main__":
            kit = {"thread": threading.Thread(), "write": zlib.compressobj().compress}
            mp.Process(target=work, args=(kit,)).start()
        """,
        "--fix",
    ).stopped("TransferError", "args[0]['write'].__self__")
    assert outcome.out == "True\n"


def entered(thing):
    with thing:
        pass


@pytest.mark.parametrize(
    "use",
    [
        *(bool, len, iter, str, int, entered, pickle.dumps, copy.deepcopy, operator.neg, "{}".format),
        *(lambda p: p.x, lambda p: p(), lambda p: p[0], lambda p: 1 + p, lambda p: p == 1, lambda p: 1 in p),
        *(lambda p: setattr(p, "x", 1), lambda p: hasattr(p, "x"), lambda p: p < 1, open),
    ],
)
def test_any_use_of_a_placeholder_raises(use, stops):
    with pytest.raises(spawnsafe.TransferError, match="its report"):
        use(Placeholder("threading", "Thread", "its report"))
    assert stops() == "its report"
