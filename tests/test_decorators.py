"""`picklable`, `per_process` and `strip_locks`, all without `install()`."""

import copy
import pickle
import re
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import spawnsafe

LOCK, RLOCK = type(threading.Lock()), type(threading.RLock())


def test_picklable_repairs_its_instances_and_nothing_else(run, afresh):
    run.plainly(
        """
        import dataclasses, queue
        @spawnsafe.picklable
        @dataclasses.dataclass(slots=True)
        class Base:
            things: list
        class Own(Base):
            def __getstate__(self): return self.things
            def __setstate__(self, things): self.things = things
        class Foreign:
            pass
        def work(base, own, foreign, same):
            inbox, scale = base.things
            print(inbox.get(), scale(2), own.things[0](), foreign.lock.acquire(), same is scale)
        if __name__ == "__main__":
            mp.set_start_method(sys.argv[1])
            spawnsafe.picklable(Foreign)
            factor, inbox, foreign = 3, queue.Queue(), Foreign()
            inbox.put("mail")
            foreign.lock, scale = threading.Lock(), lambda n: n * factor
            (worker := mp.Process(target=work, args=(Base([inbox, scale]), Own([lambda: 1]), foreign, scale))).start()
            worker.join()
            try:
                mp.Process(target=print, args=(Base([lambda: 1]), [threading.Lock()])).start()
            except TypeError as error:
                print("args[1][0]" in str(error), "lambda" in str(error))
        """,
        afresh,
    ).printed("mail 6 1 True True", "True False").quietly()


def test_picklable_only_renews_locks_for_storage(run):
    run.plainly("""
        import copy, pickle, types
        @spawnsafe.picklable
        class Data:
            def __init__(self):
                self.lock = threading.RLock()
                self.helper = types.SimpleNamespace(ready=threading.Condition(self.lock), owner=self)
        data = Data()
        for twin in (copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
            print(twin.lock is not data.lock, twin.helper.ready._lock is twin.lock, twin.helper.owner is twin)
        print(type(copy.copy(data).lock) is type(data.lock), b"spawnsafe" in pickle.dumps(data))
        data.thread = threading.Thread()
        failures = []
        for store, thing in ((pickle.dumps, data), (copy.deepcopy, data), (copy.deepcopy, [data.lock]), (pickle.dumps, [Data(), data.lock])):
            try:
                store(thing)
            except (TypeError, AttributeError, pickle.PicklingError) as error:
                failures.append(error)
        print(len(failures))
    """).printed("True True True", "True True True", "True False", "4")


@pytest.mark.needs("torch")
def test_picklable_datasets(run, method):
    run.plainly(
        """
        import io, torch
        from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset
        @spawnsafe.picklable
        class Items(Dataset):
            def __init__(self):
                self.lock, self.seen, self.double = threading.Lock(), torch.zeros(3).share_memory_(), lambda n: 2 * n
            def __len__(self): return 3
            def __getitem__(self, index):
                self.seen[index] += 1
                return self.double(index)
        @spawnsafe.picklable
        class Stream(IterableDataset):
            def __init__(self): self.numbers = (n for n in range(2))
            def __iter__(self): return self.numbers
        if __name__ == "__main__":
            mp.set_start_method(sys.argv[1])
            items = Items()
            loader = DataLoader(ConcatDataset([Subset(items, [1, 2])]), num_workers=1, persistent_workers=True)
            print([int(n) for _ in range(2) for n in loader], items.seen.tolist(), spawnsafe.check(loader).ok)
            print([int(n) for n in DataLoader(Stream(), num_workers=1)])
            del items.double
            torch.save(items, stored := io.BytesIO())
            print(torch.load(io.BytesIO(stored.getvalue()), weights_only=False).lock.acquire())
        """,
        method,
    ).printed("[2, 4, 2, 4] [0.0, 2.0, 2.0] True", "[0, 1]", "True").quietly()


class Lazy:
    built = 0

    @spawnsafe.per_process
    def handle(self):
        time.sleep(0.02)
        self.built += 1
        return threading.Lock()


def test_per_process_builds_once_and_is_never_sent():
    lazy = Lazy()
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: lazy.handle, range(8)))) == lazy.built == 1
    assert "handle" not in vars(pickle.loads(pickle.dumps(lazy))) | vars(copy.copy(lazy))
    assert spawnsafe.check(lazy).ok and b"spawnsafe" not in pickle.dumps(lazy)
    first = lazy.handle
    del lazy.handle
    assert lazy.handle is not first


@pytest.mark.posix
def test_a_forked_child_neither_uses_nor_closes_the_parents_value(run):
    run.plainly("""
        class Handle:
            def __init__(self): self.owner = os.getpid()
            def __del__(self, pid=os.getpid, write=os.write): self.owner == pid() or write(1, b"closed by a stranger")
        class Data:
            @spawnsafe.per_process
            def handle(self): return Handle()
        data = Data()
        data.handle
        if os.fork() == 0:
            sys.exit(print(data.handle.owner == os.getpid()))
        os.wait()
    """).printed("True")


@pytest.mark.needs("torch", "h5py", "lmdb", "sqlalchemy")
def test_per_process_in_a_data_loader(run, method):
    run.plainly(
        """
        import h5py, lmdb, sqlalchemy, sqlite3
        from torch.utils.data import DataLoader
        class Data:
            @spawnsafe.per_process
            def file(self): return h5py.File("data.h5")
            @spawnsafe.per_process
            def env(self): return lmdb.open("data.lmdb", readonly=True, lock=False)
            @spawnsafe.per_process
            def db(self): return sqlite3.connect(":memory:")
            @spawnsafe.per_process
            def engine(self): return sqlalchemy.create_engine("sqlite://")
            def __len__(self): return 2
            def __getitem__(self, i):
                with self.env.begin() as transaction, self.engine.connect() as connection:
                    stored = int(transaction.get(b"k")) + connection.scalar(sqlalchemy.text("select 100"))
                return int(self.file["x"][i]) + stored + self.db.execute("select 1000").fetchone()[0]
        if __name__ == "__main__":
            with h5py.File("data.h5", "w") as file, lmdb.open("data.lmdb") as env, env.begin(write=True) as writing:
                file["x"] = [1, 2]
                writing.put(b"k", b"10")
            data = Data()
            print(data[0], [int(n) for n in DataLoader(data, num_workers=2, multiprocessing_context=sys.argv[1])], data[1])
        """,
        method,
    ).printed("1111 [1111, 1112] 1112")


class Stripped:
    def __init__(self):
        self.lock = threading.RLock()
        self.nested = {"locks": [threading.Lock(), self.lock], "ready": threading.Condition(self.lock)}
        self.nested["again"] = self.nested
        self.data = [1]

    def __getstate__(self):
        return spawnsafe.strip_locks(self.__dict__)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda obj: pickle.loads(pickle.dumps(obj))])
def test_strip_locks(duplicate):
    original = Stripped()
    (held := original.nested["locks"][0]).acquire()
    twin = duplicate(original)
    assert list(map(type, twin.nested["locks"])) == [LOCK, RLOCK] and not twin.nested["locks"][0].locked()
    assert twin.lock is twin.nested["locks"][1] is twin.nested["ready"]._lock is not original.lock
    assert twin.nested["again"] is twin.nested and twin.data == [1]
    assert original.nested["locks"][0] is held and b"spawnsafe" not in pickle.dumps(original)


ADVISED = """
    import sqlite3
    class Data:
        def __init__(self, path, timeout):
            self.where = path
            self.lock = threading.Lock()
            self.db = sqlite3.connect(path, timeout=timeout)
        def read(self):
            with self.lock:
                print(self.db.execute("select 1").fetchone())
    if __name__ == "__main__":
        (worker := mp.get_context("spawn").Process(target=Data(":memory:", 1).read)).start()
        worker.join()
"""


def test_the_advice_works_as_pasted(run):
    report = run(ADVISED).stopped().err
    decorator = re.search(r"fix    (@spawnsafe.picklable.*)", report)[1]
    method = textwrap.indent(
        "\n".join(re.search(r"fix    (@spawnsafe.per_process)\n +(.*)", report).groups()), " " * 8
    )
    line, replacement = re.search(r"in place of line (\d+): (.*)", report).groups()
    lines = ADVISED.splitlines()
    lines[int(line) - 1] = f"            {replacement}\n{method}"
    run.plainly("\n".join(lines).replace("class Data", f"{decorator}\n    class Data")).printed(
        "(1,)"
    ).quietly()


@pytest.mark.parametrize(
    ("body", "value", "place"),
    [
        (
            "(Exception):\n    def __init__(self, a, b): super().__init__(f'{a}{b}'); self.a = a\n    ADVICE",
            "Odd(1, 2)",
            "    ",
        ),
        (
            ":\n    def __init__(self): self.inner = sys.flags\n    def __getattr__(self, name):\n        ADVICE\n        return getattr(self.inner, name)",
            "Odd()",
            "        ",
        ),
    ],
)
def test_the_advice_for_a_load_works_as_pasted(run, body, value, place):
    source = f"\nimport pickle\nclass Odd{body}\nodd = {value}\nodd.inner = 1\n".replace("sys.flags", "1")
    advice = run.plainly(
        source.replace("ADVICE", "pass") + "print(spawnsafe.check(odd).findings[0].advice)"
    ).out
    fixed = source.replace("ADVICE", advice.replace("\n", f"\n{place}"))
    run.plainly(fixed + "print(vars(pickle.loads(pickle.dumps(odd))) == vars(odd))").printed("True")
