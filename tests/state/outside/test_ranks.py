"""Two real ranks under torchrun, each with a spawned DataLoader worker."""

import json
import socket

import pytest

pytestmark = [pytest.mark.linux, pytest.mark.needs("torch")]


@pytest.fixture
def ranks(run, shared):
    if not shared:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
        run.python(
            "-m", "torch.distributed.run", *options, run.write("ranks.py"), env={"GLOO_SOCKET_IFNAME": "lo"}
        ).printed()
        shared["ranks"] = [json.loads((run.folder / f"rank{rank}.json").read_text()) for rank in range(2)]
    return shared["ranks"]


def test_each_ranks_worker_reads_its_own_shard(ranks):
    assert [rank["rows"] for rank in ranks] == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_a_collective_in_a_worker_raises(ranks):
    for rank in ranks:
        assert "spawnsafe: a worker knows its parent's rank" in rank["failure"]


def test_the_parents_collectives_still_work(ranks):
    assert [rank["total"] for rank in ranks] == [28, 28]
