"""What is left behind raises when it is used, and not before."""

import copy
import operator
import pickle

import pytest

import spawnsafe
from spawnsafe.kinds.placeholder import Placeholder


def test_what_rides_along_does_no_harm_until_it_is_used(run):
    run(
        """
        def work(kit):
            print(isinstance(kit["thread"], threading.Thread))
            kit["write"]("lost")
        if __name__ == "__main__":
            file = open("out.txt", "w")
            file.write("kept"); file.flush()
            kit = {"thread": threading.Thread(), "write": file.write}
            (worker := mp.Process(target=work, args=(kit,))).start()
            worker.join()
            print(worker.exitcode, open("out.txt").read())
        """,
        "--fix",
    ).printed("True", "1 kept").said("TransferError", "args[0]['write'].__self__")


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
def test_any_use_of_a_placeholder_raises(use):
    with pytest.raises(spawnsafe.TransferError, match="its report"):
        use(Placeholder("threading", "Thread", "its report"))
