"""Large plain data is pickled once, and loaded once, for as long as it does not change."""

import pytest

from spawnsafe.fast.payload import plain_data


def test_each_change_reaches_the_next_worker(run):
    run.library("heavy", "")
    run("changing_data.py", "--fix", "--fast").printed(*["True"] * 7, "1 2")


@pytest.mark.linux
def test_the_template_loads_it_once_and_runs_no_hook(run):
    run.library("heavy", "")
    run(
        """
        import heavy
        class Plain:
            pass
        class Hooked:
            def __setstate__(self, state):
                self.loader = os.getpid()
        def tell(results, plain, hooked):
            results.put((id(plain[-1]), type(plain[-1]) is Plain and hooked[-1].loader == os.getpid()))
        if __name__ == "__main__":
            plain, hooked = [Plain() for _ in range(5000)], [Hooked() for _ in range(100)]
            for each in plain + hooked:
                each.name = "name"
            arguments = (results := mp.SimpleQueue()), plain, hooked
            with mp.Pool(4, tell, arguments):
                from spawnsafe.fast.payload import bulk
                bulk.Bulk = None
                with mp.Pool(2, tell, arguments):
                    print([is_right for _, is_right in {results.get() for _ in range(6)}])
        else:
            from spawnsafe.fast.payload import bulk_reader
            bulk_reader._opened = None
        """,
        "--fast",
    ).printed("[True]").quietly()


@pytest.mark.linux
def test_the_template_lets_go_of_it_when_the_parent_does(run):
    run.library("heavy", "")
    run(
        """
        import gc, heavy, psutil
        def size():
            return max(child.memory_info().rss for child in psutil.Process().children()) >> 20
        if __name__ == "__main__":
            with mp.Pool(4, len, ([str(n) * 5000 for n in range(1000, 4000)] * 4,)) as pool:
                pool.apply(int)
                loaded = size()
            del pool
            gc.collect()
            while size() > loaded - 40:
                time.sleep(0.01)
            print("freed")
        """,
        "--fast",
    ).printed("freed")


def test_a_failed_load_is_explained_as_without_it(run):
    run(
        """
        import types
        class Broken:
            def __setstate__(self, state):
                raise ValueError
        if __name__ == "__main__":
            holder, broken = types.SimpleNamespace(), Broken()
            holder.rows, holder.part, broken.size = [{"part": n} for n in range(5000)], broken, 1
            with mp.Pool(4, id, (holder,)) as pool:
                pool.apply(int)
        """,
        "--fast",
    ).stopped("initargs[0].part")


def test_addresses_are_read_rightly():
    for objects in ([], [None, "text", 1.5] * 100):
        assert plain_data.addresses(objects) == plain_data._addresses_by_id(objects)


@pytest.mark.linux  # elsewhere each worker would import torch
@pytest.mark.needs("numpy", "torch")
@pytest.mark.unmeasured  # NumPy refuses to resize under a tracer
def test_small_arrays_and_tensors_are_current_and_keep_their_views(run):
    run("changing_arrays.py", "--fix", "--fast").printed(
        *["(5400, (4,), torch.Size([4]), '7', 50, 50, 50, 50)"] * 2,
        "(5402, (4,), torch.Size([4]), '7', 50, 50, 50, 50)",
        "(5402, (2, 2), torch.Size([4]), '7', 50, 50, 50, 50)",
        "(5406, (2, 2), torch.Size([4]), '7', 50, 50, 50, 50)",
        "(5406, (2, 2), torch.Size([1, 4]), '7', 50, 50, 50, 50)",
        "(5406, (2, 2), torch.Size([1, 4]), 'new', 50, 50, 50, 50)",
    )
