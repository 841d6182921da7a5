"""Real Lightning ranks and a real PyInstaller app, against fork. They are slow: `nox -s launchers`."""

import subprocess
import sys

import pytest

TRAINING = """
import os, sys, torch, pytorch_lightning as lightning

SCALE = 1

class Data(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, index): return torch.tensor([float(index * SCALE)])

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.total = torch.nn.Linear(1, 1), 0
    def training_step(self, batch, _):
        self.total += batch.sum().item()
        return self.layer(batch).sum()
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.01)
    def on_train_end(self): os.write(1, f"rank {self.global_rank} saw {self.total}\\n".encode())

if __name__ == "__main__":
    SCALE = 10
    lightning.seed_everything(0)
    loader = torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context=sys.argv[1])
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True)
    trainer.fit(Model(), loader)
"""
APP = """
import multiprocessing, sys, threading, spawnsafe, options

LABEL = "default"

def show(held): print(LABEL, options.SCALE, held["get"]())

if __name__ == "__main__":
    multiprocessing.freeze_support()
    print("main", flush=True)
    spawnsafe.install(fix=True, packages=["options"], start_method=sys.argv[1])
    LABEL, options.SCALE = "set", 10
    worker = multiprocessing.Process(target=show, args=({"lock": threading.Lock(), "get": lambda: 3},))
    worker.start()
    worker.join()
"""


def lines(*command, folder):
    output = subprocess.check_output(command, cwd=folder, text=True, timeout=170)
    return sorted(output.splitlines())


def test_every_rank_of_lightning_is_repaired(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    forked = lines(sys.executable, "train.py", "fork", folder=tmp_path)
    spawned = lines(sys.executable, "-m", "spawnsafe", "run", "--fix", "train.py", "spawn", folder=tmp_path)
    assert spawned == forked == ["rank 0 saw 30.0", "rank 1 saw 30.0"]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    (folder / "app.py").write_text(APP)
    (folder / "options.py").write_text("SCALE = 1")
    unused = [f"--exclude-module={name}" for name in ("torch", "numpy")]  # only to keep the build short
    lines(sys.executable, "-m", "PyInstaller", *unused, "app.py", folder=folder)
    return folder / "dist" / "app" / "app"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_frozen_app_is_repaired(app, method):
    assert lines(app, method, folder=app.parent) == ["main", "set 10 3"]
