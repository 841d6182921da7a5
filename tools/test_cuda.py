"""Programs that need a real GPU: `pytest -n auto tools/test_cuda.py`. Fork cannot run most of them."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """\
import multiprocessing as mp, os, time, torch, spawnsafe
from concurrent.futures import ProcessPoolExecutor
from torch.utils.data import DataLoader

def run(target, *args, context=mp):
    (worker := context.Process(target=target, args=args)).start()
    worker.join()
    assert worker.exitcode == 0

def has_context():
    return torch._C._cuda_hasPrimaryContext(0) or torch.cuda.is_initialized()
"""
FIX = pytest.mark.parametrize("flags", ["--fix", "--fix --fast", "--fix --start-method forkserver"])
EVERY_MODE = pytest.mark.parametrize("flags", ["", "--fast", "--fix", "--fix --fast"])


@pytest.fixture
def run(tmp_path, flags):
    def run(source, *, fails=False):
        (tmp_path / "program.py").write_text(PRELUDE + textwrap.dedent(source))
        command = [sys.executable, "-u", "-m", "spawnsafe", "run", "--start-method", "spawn", *flags.split()]
        done = subprocess.run(
            [*command, "program.py"], cwd=tmp_path, capture_output=True, text=True, timeout=170
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        assert "internal error" not in done.stderr and "Producer process" not in done.stderr, done.stderr
        return done.stderr if fails else done.stdout.splitlines()

    return run


@EVERY_MODE
def test_a_loader_beside_a_model_on_the_gpu_starts_no_cuda(run):
    assert (
        run("""
        class Data:
            def __len__(self): return 4
            def __getitem__(self, index): return torch.tensor([float(index)]), has_context()

        def train():
            for batch, started in LOADER:
                MODEL(batch.cuda()).sum().backward()
                OPTIMIZER.step()
                print(batch.flatten().tolist(), batch.is_pinned(), started.any().item())

        if __name__ == "__main__":
            MODEL = torch.nn.Linear(1, 1).cuda()
            OPTIMIZER = torch.optim.Adam(MODEL.parameters())
            LOADER = DataLoader(Data(), batch_size=2, num_workers=2, pin_memory=True)
            train(), train()
        """)
        == ["[0.0, 1.0] True False", "[2.0, 3.0] True False"] * 2
    )


@EVERY_MODE
def test_a_start_does_not_wait_for_the_device(run):
    assert run("""
        if __name__ == "__main__":
            WEIGHTS = torch.ones(1000, device="cuda")
            def reads(): return WEIGHTS
            used = torch.cuda.memory_allocated()
            torch.cuda._sleep(40_000_000_000)
            (worker := mp.Process(target=has_context)).start()
            print(torch.cuda.current_stream().query(), torch.cuda.max_memory_allocated() == used)
            worker.join()
        """) == ["False True"]


@EVERY_MODE
def test_an_argument_and_a_message_share_memory_as_under_plain_spawn(run):
    assert run("""
        def add(tensor, queue):
            tensor += queue.get()
            torch.cuda.synchronize()

        if __name__ == "__main__":
            TOTAL, queue = torch.ones(2, device="cuda"), mp.Queue()
            for step in (TOTAL * 2, TOTAL * 3):
                queue.put(step)
                run(add, TOTAL, queue)
            print(TOTAL.tolist())
        """) == ["[6.0, 6.0]"]


@EVERY_MODE
def test_workers_start_cuda_for_themselves(run):
    assert (
        run("""
        def work(number): return torch.full([2], number, device="cuda").sum().item()

        if __name__ == "__main__":
            for _ in range(2):
                with mp.Pool(2) as pool:
                    print(work(1), pool.map(work, [2, 3]), torch.cuda.is_available())
        """)
        == ["2 [4, 6] True"] * 2
    )


@FIX
def test_to_read_a_models_settings_starts_no_cuda(run):
    assert run("""
        def work(): print(MODEL.in_features, CONFIG["size"], has_context())

        if __name__ == "__main__":
            MODEL, CONFIG = torch.nn.Linear(3, 1).cuda(), {"size": 7, "mean": torch.ones(1).cuda()}
            run(work)
        """) == ["3 7 False"]


@FIX
@pytest.mark.parametrize("context", ["mp", "mp.get_context('spawn')"])
@pytest.mark.parametrize(
    ("top", "main"),
    [
        ("", "MODEL = make().cuda()"),
        ("MODEL = make().cuda()", ""),
        ("MODEL = make().cuda()", "MODEL.load_state_dict(make().state_dict())"),
        ("torch.manual_seed(0); MODEL = make().cuda()", "MODEL[0].weight.data.mul_(3)"),
        ("MODEL = make()", "MODEL.cuda()"),
    ],
    ids=["guarded", "random", "loaded", "data", "moved"],
)
def test_a_model_in_a_global_has_the_parents_weights(run, context, top, main):
    assert run(f"""
        def make(): return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.LayerNorm(4)).eval()
        {top}
        def work(number): return MODEL.cuda()(torch.full([3], float(number), device="cuda")).tolist()

        if __name__ == "__main__":
            {main}
            with {context}.Pool(2) as pool:
                print(pool.map(work, range(4)) == list(map(work, range(4))))
        """) == ["True"]


@FIX
@pytest.mark.parametrize("size", [4, 1 << 25])
def test_a_global_is_private_and_keeps_its_views(run, size):
    assert run(f"""
        def work():
            TABLE.add_(1)
            print(FIRST.tolist())

        if __name__ == "__main__":
            TABLE = torch.arange({size}, device="cuda")
            FIRST = TABLE[:4:2]
            run(work), run(work)
            print(FIRST.tolist())
        """) == ["[1, 3]", "[1, 3]", "[0, 2]"]


@FIX
def test_a_small_global_is_as_of_the_start_and_a_large_one_that_has_changed_stops(run):
    report = run(
        """
        def work():
            assert SMALL.item() == 0
            LARGE.sum()

        if __name__ == "__main__":
            SMALL, LARGE = torch.zeros(1, device="cuda"), torch.zeros(1 << 25, device="cuda")
            (worker := mp.Process(target=work)).start()
            SMALL += 1
            LARGE[-1] = 1
            worker.join()
        """,
        fails=True,
    )
    assert "the parent changed it while the worker was starting" in report


@FIX
def test_a_worker_that_has_the_same_values_spends_no_memory_on_them(run):
    assert (
        run("""
        TABLE = torch.ones(1 << 28, device="cuda")
        def work(): print(TABLE[-1].item(), torch.cuda.max_memory_allocated() < 1.1 * TABLE.nbytes)

        if __name__ == "__main__":
            run(work), work()
        """)
        == ["1.0 True"] * 2
    )


@FIX
def test_a_dataset_uses_a_global_and_a_worker_passes_one_on(run):
    assert (
        run("""
        ORDER = torch.randperm(50, device="cuda")

        class Data:
            def __len__(self): return 50
            def __getitem__(self, index): return (ORDER[index] * SCALE).cpu()

        def rank(expected):
            print(torch.cat(list(DataLoader(Data(), batch_size=10, num_workers=2))).tolist() == expected)

        if __name__ == "__main__":
            SCALE = torch.tensor(2, dtype=torch.bfloat16, device="cuda")
            expected = (ORDER * 2).tolist()
            rank(expected), run(rank, expected)
        """)
        == ["True"] * 2
    )


@FIX
def test_tensors_of_other_sorts_arrive(run):
    assert run("""
        def work():
            print(SPARSE.to_dense().sum().item(), MASK.tolist(), EMPTY.sum().item(), WIDE.sum().item())
            print(TURNED.sum().item(), FROZEN.sum().item(), LSTM(torch.ones(1, 2).cuda())[0].tolist())

        if __name__ == "__main__":
            SPARSE, MASK = torch.eye(3).cuda().to_sparse(), torch.tensor([True, False]).cuda()
            EMPTY, WIDE = torch.ones(0).cuda(), torch.ones(1).cuda().expand(5)
            TURNED, LSTM = torch.tensor([1j]).cuda().conj(), torch.nn.LSTM(2, 1).cuda()
            torch.nn.utils.vector_to_parameters(torch.zeros(20).cuda(), LSTM.parameters())
            with torch.inference_mode():
                FROZEN = torch.ones(2, device="cuda")
            run(work)
        """) == ["3.0 [True, False] 0.0 5.0", "-1j 2.0 [[0.0]]"]


@FIX
def test_a_task_that_was_not_foreseen_stops_with_a_report(run):
    report = run(
        """
        def work(): return MEAN.item()

        if __name__ == "__main__":
            MEAN = torch.ones(1, device="cuda")
            with ProcessPoolExecutor(1) as executor:
                for task in [int, work]:
                    executor.submit(task).result()
        """,
        fails=True,
    )
    assert "used a Tensor in MEAN" in report and "cuda:0" in report


@pytest.mark.parametrize("flags", [""])
def test_check_passes_a_loader_over_cuda_tensors(run):
    assert run("""
        if __name__ == "__main__":
            loader = DataLoader(torch.utils.data.TensorDataset(torch.arange(2).cuda()), num_workers=1)
            print(len(spawnsafe.check(loader).findings), [each.item() for each, in loader])
        """) == ["0 [0, 1]"]


@pytest.mark.parametrize("flags", ["--start-method fork", "--fix --start-method fork"])
@pytest.mark.parametrize(
    ("start", "edit"),
    [
        ("list(DataLoader([1], num_workers=1, collate_fn=work))", 'multiprocessing_context="spawn"'),
        ("mp.Pool(1).map(work, [1])", 'get_context("spawn")'),
    ],
    ids=["loader", "pool"],
)
def test_a_forked_worker_is_told_who_started_it(run, start, edit):
    report = run(f"def work(_): torch.ones(1).cuda()\nwork(0)\n{start}", fails=True)
    line = len(PRELUDE.splitlines()) + 3
    assert "Cannot re-initialize CUDA" in report and f"program.py:{line}, after" in report and edit in report
