import copy
import copyreg
import operator
import pickle
import sys

import pytest

import spawnsafe
from spawnsafe.repair.placeholder import Placeholder


def test_repairs_work_in_both_directions_and_are_announced_once(run, method):
    outcome = run(
        """
        import enum
        from concurrent.futures import ProcessPoolExecutor
        class Colour(enum.Enum):
            RED = 1
        SCALE = 1
        def set_scale():
            global SCALE
            SCALE = 10
        def make(n):
            return lambda: n
        def main():
            class Local:
                count = 0
            def task(item):
                Local.count += 1
                return item, Colour.RED, SCALE
            with mp.Pool(2, set_scale) as pool:
                results = pool.map(task, [Local()] * 6, chunksize=1)
                print({(type(a) is Local, b is Colour.RED, c) for a, b, c in results}, Local.count)
                print([f() for f in pool.map(make, range(6), chunksize=1)])
            with ProcessPoolExecutor(1) as executor:
                print(executor.submit(make, 7).result()())
            with mp.Manager() as manager:
                print(manager.list([make(8)])[0]())
        if __name__ == "__main__":
            main()
        """,
        "--fix",
        method=method,
    ).printed("{(True, True, 10)} 0", "[0, 1, 2, 3, 4, 5]", "7", "8")
    assert outcome.err.count("return lambda: n") == 1 and outcome.err.count("def task(item)") == 1


def test_a_repair_is_one_pass(run, afresh):
    run(
        """
        class Drained:
            def __init__(self):
                self.items = iter([1, 2])
            def __reduce__(self):
                return list, (), None, self.items
        def work(end, items, kit):
            end.send(items)
        if __name__ == "__main__":
            ours, theirs = mp.Pipe()
            mp.Process(target=work, args=(theirs, Drained(), [threading.Lock()])).start()
            theirs.close()
            print(ours.recv())
            try:
                ours.recv()
            except (EOFError, OSError):
                print("end")
        """,
        "--fix",
        method=afresh,
    ).printed("[1, 2]", "end")


def test_a_copy_does_not_clean_up_what_the_sender_owns(run):
    run(
        """
        class Scratch:
            def __init__(self):
                self.lock, self.path = threading.Lock(), "scratch"
                os.mkdir(self.path)
            def __del__(self, remove=os.rmdir):
                remove(self.path)
        if __name__ == "__main__":
            scratch = Scratch()
            (worker := mp.Process(target=id, args=(scratch,))).start()
            worker.join()
            print(os.path.exists("scratch"))
        """,
        "--fix",
    ).printed("True")
    assert not (run.folder / "scratch").exists()


def test_what_rides_along_does_no_harm_until_it_is_used(run):
    run(
        """
        def work(kit):
            print(isinstance(kit["thread"], threading.Thread))
            kit["write"]("lost")
        if __name__ == "__main__":
            file = open("out.txt", "w")
            file.write("kept"); file.flush()
            (worker := mp.Process(target=work, args=({"thread": threading.Thread(), "write": file.write},))).start()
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


def test_a_program_that_handles_the_failure_keeps_its_own_way(run):
    run(
        """
        import pickle
        if __name__ == "__main__":
            seen = []
            with mp.Pool(1) as pool:
                try:
                    pool.map(lambda n: seen.append(n), [1])
                except (pickle.PicklingError, AttributeError):
                    seen.append("here")
            print(seen)
        """,
        "--fix",
    ).printed("['here']").quietly()


def test_registered_reducers_reach_children(run, afresh):
    run(
        """
        import sqlite3, zlib
        def work(kit, results):
            results.put([kit[0].execute("select 1").fetchone(), sqlite3.connect(":memory:")])
        if __name__ == "__main__":
            spawnsafe.register("sqlite3.Connection", lambda connection: (connect, (":memory:",)))
            def connect(path):
                return sqlite3.connect(path)
            results = mp.Queue()
            mp.Process(target=work, args=([sqlite3.connect(":memory:")], results)).start()
            row, connection = results.get()
            print(row, connection.execute("select 2").fetchone())
        """,
        "--fix",
        method=afresh,
    ).printed("(1,) (2,)")


SHARED_VIEWS = """
    import numpy
    from multiprocessing.shared_memory import SharedMemory
    def fill(views):
        for view in views:
            view[:] = 7
    if __name__ == "__main__":
        block = SharedMemory(create=True, size=4)
        arrays = [
            numpy.frombuffer(mp.RawArray("B", 4), "B"),
            numpy.ndarray(4, "B", block.buf),
            numpy.memmap("map", "B", "w+", offset=5000, shape=4),
        ]
        (worker := mp.Process(target=fill, args=([array[1::2] for array in arrays],))).start()
        worker.join()
        print(*[array.tolist() for array in arrays], sep="\\n")
        del arrays
        block.unlink()
"""


@pytest.mark.needs("numpy")
def test_views_of_shared_memory(run, afresh):
    run(SHARED_VIEWS, method=afresh).printed(*["[0, 0, 0, 0]"] * 3).said(
        "TransferWarning", "args[0][0]", "copy"
    )
    run(SHARED_VIEWS, "--fix", method=afresh).printed(*["[0, 7, 0, 7]"] * 3)


@pytest.mark.needs("numpy")
def test_a_view_on_a_queue_is_a_snapshot_as_under_fork(run):
    run(
        """
        import numpy
        view, queue = numpy.frombuffer(mp.RawArray("B", 1), "B"), mp.SimpleQueue()
        queue.put(view)
        view[0] = 1
        print(queue.get())
        """,
        "--fix",
    ).printed("[0]").quietly()


@pytest.mark.needs("dill")
@pytest.mark.skipif(super in copyreg.dispatch_table, reason="pickle sends super objects by itself")
def test_asking_dill_leaves_pickle_as_it_was(run):
    run.plainly("""
        import copyreg, pickle, typing
        before = dict(pickle._Pickler.dispatch), dict(copyreg.dispatch_table)
        print(spawnsafe.check([super(int, 1)]).findings[0].outcome, "dill" in sys.modules)
        print(before == (pickle._Pickler.dispatch, copyreg.dispatch_table))
    """).printed("carried True", "True")


@pytest.mark.needs("loguru")
def test_loguru_appends_from_both_sides(run):
    run(
        """
        from loguru import logger
        def work(kit):
            kit[0].info("worker")
        if __name__ == "__main__":
            logger.remove()
            logger.add("log.txt", format="{message}")
            (worker := mp.Process(target=work, args=([logger],))).start()
            worker.join()
            logger.info("parent")
            print(open("log.txt").read().split())
        """,
        "--fix",
    ).printed("['worker', 'parent']")


def test_multiprocessings_own_primitives_are_not_touched(run, afresh):
    run(
        """
        def work(barrier, condition, event, semaphore):
            with condition, semaphore:
                event.set()
            barrier.wait(30)
        if __name__ == "__main__":
            parts = mp.Barrier(2), mp.Condition(), mp.Event(), mp.BoundedSemaphore()
            (worker := mp.Process(target=work, args=parts)).start()
            parts[0].wait(30)
            print(parts[2].is_set(), spawnsafe.check(parts).ok)
        """,
        "--fix",
        method=afresh,
    ).printed("True True").quietly()


def test_a_local_class_that_holds_its_own_bound_method(run):
    run(
        """
        def main():
            class Model:
                @classmethod
                def validate(cls):
                    return cls.__name__
            Model.validators = [Model.validate]
            mp.Process(target=lambda: print(Model.validators[0]())).start()
        if __name__ == "__main__":
            main()
        """,
        "--fix",
    ).printed("Model")


def test_a_class_by_value_is_not_defined_a_second_time(run):
    run(
        """
        import enum, typing
        MODELS = []
        class Named(type):
            def __new__(meta, name, bases, body, **options):
                return super().__new__(meta, name, bases, {**body, "label": body["name"].upper()}, **options)
        class Model(metaclass=Named):
            name = "base"
            def __init_subclass__(cls, size):
                MODELS.append((cls.name, size))
        def main():
            class Small(Model, size=1):
                name = "small"
            class Point(typing.NamedTuple):
                x: int = 4
            class Planet(enum.Enum):
                EARTH = 6, 1
                def __init__(self, mass, moons):
                    self.moons = moons
            mp.Process(target=lambda: print(MODELS, Small.label, Point().x, Planet.EARTH.moons)).start()
        if __name__ == "__main__":
            main()
        """,
        "--fix",
    ).printed("[('small', 1)] SMALL 4 1")


@pytest.mark.skipif(sys.platform == "win32", reason="the ledger has no lock there")
def test_of_workers_that_meet_the_same_repair_at_once_only_one_announces_it(run):
    run("""
        from spawnsafe.system import ledger
        def race(barrier, firsts):
            for key in range(300):
                barrier.wait()
                if ledger.is_first(str(key)):
                    with firsts.get_lock():
                        firsts.value += 1
        if __name__ == "__main__":
            barrier, firsts = mp.Barrier(3), mp.Value("i")
            workers = [mp.Process(target=race, args=(barrier, firsts)) for _ in range(3)]
            for step in (mp.Process.start, mp.Process.join):
                list(map(step, workers))
            print(firsts.value)
    """).printed("300")
