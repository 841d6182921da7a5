from importlib.metadata import version

import pytest

pytestmark = [pytest.mark.needs("torch", "numpy"), pytest.mark.posix]


def test_tensors_arrive_as_under_fork(run):
    forked = run("private_tensors.py", method="fork")
    assert forked.code == 0, forked.err
    assert "tensor(255.) tensor([4.]) False" in forked.out
    run("private_tensors.py", "--fix", "--fast").printed(*forked.out.splitlines())
    run("private_tensors.py", "--fix", "--fast", args=["macos"]).printed(*forked.out.splitlines())


@pytest.mark.parametrize("system", ["linux", "macos"])
def test_memory_maps_arrive_as_under_fork(run, system):
    run("memory_maps.py", "--fix", args=[system]).printed("11175 False 5", "0 7 0.0 0")


def test_a_program_that_names_spawn_keeps_torchs_sharing(run):
    run(
        """
        import torch
        if __name__ == "__main__":
            count = torch.zeros(1)
            worker = mp.get_context("spawn").Process(target=count.add_, args=(1,))
            worker.start()
            worker.join()
            print(count.item())
        """,
        "--fix",
    ).printed("1.0")


def test_a_distributed_model_that_rides_along_is_left_behind(run):
    run("distributed_trainer.py", "--fix").printed("[102, 105]").said("collate_fn.__self__.model")


def test_a_lightning_module_reads_its_trainers_counters_and_nothing_else(run):
    """The library stands in for Lightning, whose import takes too long."""
    run.library(
        "pytorch_lightning",
        """
        class Trainer:
            __module__ = "pytorch_lightning.trainer.trainer"
            current_epoch, logger = 3, None
        class LightningModule:
            __module__ = "pytorch_lightning.core.module"
            def __getstate__(self):
                return vars(self) | {"_trainer": None}
        """,
    )
    outcome = run(
        """
        from pytorch_lightning import LightningModule, Trainer
        class Model(LightningModule):
            def collate(self):
                print(self._trainer.current_epoch if self._trainer else 0)
                print(self._trainer.logger)
        if __name__ == "__main__":
            (model := Model())._trainer = Trainer()
            (worker := mp.Process(target=model.collate)).start()
            worker.join()
        """,
        "--fix",
    )
    assert outcome.stopped("used trainer.logger").out == "3\n"


def test_running_out_of_descriptors_is_explained(run):
    run(
        """
        import resource, torch
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        if __name__ == "__main__":
            mp.Process(target=len, args=([torch.ones(1) for _ in range(300)],)).start()
        """
    ).stopped("keeps a descriptor open for it", "--fix")


def test_check_names_tensors_that_torch_cannot_share(run):
    if version("torch").startswith("2.0."):
        pytest.skip("no device can be registered from Python")
    run.plainly(
        """
        import torch
        from torch.utils.data import DataLoader, TensorDataset
        from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

        _setup_privateuseone_for_python_backend("npu")
        tensor = torch._C._acc.create_empty_tensor((2,), torch.float32)
        mapped = torch.from_file(__file__, shared=False, size=2)
        for finding in spawnsafe.check(DataLoader(TensorDataset(tensor, mapped))).findings:
            print(finding.path, finding.kind, finding.outcome)
        """
    ).printed("dataset.tensors[0] device tensor left behind", "dataset.tensors[1] unshareable tensor carried")


def test_a_forked_worker_that_cannot_use_cuda_is_told_who_started_it(run):
    outcome = run(
        """
        import torch
        from torch.utils.data import DataLoader

        def collate(items):
            torch.cuda.init()

        parent = os.getpid()
        torch.cuda._is_in_bad_fork = lambda: os.getpid() != parent  # as after the parent has used a GPU
        list(DataLoader([1], num_workers=1, collate_fn=collate))
        """,
        method="fork",
    )
    outcome.stopped("Cannot re-initialize CUDA", run.place_of("list(Data"), 'multiprocessing_context="spawn"')


def test_a_large_memory_map_that_spawn_copies_is_warned_of(run):
    run(
        """
        import numpy as np
        if __name__ == "__main__":
            np.memmap("data", "B", "w+", shape=1 << 26).flush()
            worker = mp.Process(target=len, args=(np.memmap("data", "B", "r"),))
            worker.start()
            worker.join()
        """
    ).printed().said("copies all 64 MB")


@pytest.mark.needs("h5py", "lmdb")
def test_stores_keep_their_options_and_are_opened_once(run):
    run.plainly(
        """
        import h5py, lmdb
        h5py.File("a.h5", "w").close()
        with lmdb.open("db", max_dbs=2) as environment, environment.begin(write=True) as writing:
            writing.put(b"key", b"value")
            for name in (b"images", b"labels"):
                writing.put(b"key", name, db=environment.open_db(name, writing))
        """
    ).printed()
    run(
        """
        import h5py, lmdb
        OPENED = lmdb.open("db", readonly=True, lock=False, max_dbs=2)

        def work(file, environment, database, transaction):
            access = file.id.get_access_plist()
            print(access.get_cache()[1], access.get_file_locking()[0])
            print(environment is OPENED, environment.begin().get(b"key"))
            print(environment.begin().get(b"key", db=database), transaction.get(b"key").tobytes())

        if __name__ == "__main__":
            file = h5py.File("a.h5", locking=False, rdcc_nslots=1009)
            images, labels = OPENED.open_db(b"images"), OPENED.open_db(b"labels")
            worker = mp.Process(target=work, args=(file, OPENED, images, OPENED.begin(labels, buffers=True)))
            worker.start()
            worker.join()
        """,
        "--fix",
    ).printed("1009 0", "True b'value'", "b'images' b'labels'")
