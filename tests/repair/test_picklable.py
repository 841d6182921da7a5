"""`@picklable`, without `install()`."""

import pytest


def test_picklable_repairs_its_instances_and_nothing_else(run, afresh):
    run.plainly("picklable_instances.py", afresh).printed("mail 6 1 True True", "True False").quietly()


def test_picklable_only_renews_locks_for_storage(run):
    run.plainly("picklable_storage.py").printed("True True True", "True True True", "True False", "4")


@pytest.mark.needs("torch")
def test_picklable_datasets(run, method):
    run.plainly("picklable_datasets.py", method).printed(
        "[2, 4, 2, 4] [0.0, 2.0, 2.0] True", "[0, 1]", "True"
    ).quietly()


def test_what_a_decorated_instance_holds_may_be_met_elsewhere_first(run):
    """The collector tracks neither this dict nor what is in it."""
    run.plainly("""
        @spawnsafe.picklable
        class Store:
            def __init__(self, tools): self.tools = tools
        if __name__ == "__main__":
            import gc
            tools, (ours, theirs) = {"code": (lambda: 7).__code__}, mp.Pipe()
            ours.send([tools, Store(tools)])
            print(gc.is_tracked(tools["code"]), eval(theirs.recv()[1].tools["code"]))
    """).printed("False 7")
