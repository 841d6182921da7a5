"""Large plain data is pickled once, and loaded once, for as long as it does not change."""

import pytest

from spawnsafe.fast import plain_data


def test_workers_get_what_they_do_without_it(run):
    run.library("heavy", "")
    expected = run("changing_data.py", "--fix").out.splitlines()
    assert len(set(expected)) == 8
    run("changing_data.py", "--fix", "--fast").printed(*expected)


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
            with mp.Pool(2, tell, arguments):
                from spawnsafe.fast import bulk
                bulk.Bulk = None
                with mp.Pool(2, tell, arguments):
                    print([is_right for _, is_right in {results.get() for _ in range(4)}])
        else:
            from spawnsafe.fast import bulk_reader
            bulk_reader._opened = None
        """,
        "--fast",
    ).printed("[True]").quietly()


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
            with mp.Pool(2, id, (holder,)) as pool:
                pool.apply(int)
        """,
        "--fast",
    ).stopped("initargs[0].part")


def test_addresses_are_read_rightly():
    for objects in ([], [None, "text", 1.5] * 100):
        assert plain_data.addresses(objects) == plain_data._addresses_by_id(objects)


@pytest.mark.linux  # elsewhere each worker would import torch
@pytest.mark.needs("numpy", "torch")
def test_small_arrays_and_tensors_are_current_and_keep_their_views(run):
    run("changing_arrays.py", "--fix", "--fast").printed(
        "(5400, (4,), torch.Size([4]), '7', 50, 50, 50, 50)",
        "(5402, (4,), torch.Size([4]), '7', 50, 50, 50, 50)",
        "(5402, (2, 2), torch.Size([4]), '7', 50, 50, 50, 50)",
        "(5406, (2, 2), torch.Size([4]), '7', 50, 50, 50, 50)",
        "(5406, (2, 2), torch.Size([1, 4]), '7', 50, 50, 50, 50)",
        "(5406, (2, 2), torch.Size([1, 4]), 'new', 50, 50, 50, 50)",
    )
