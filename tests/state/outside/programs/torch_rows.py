"""Changes torch's settings."""

from pathlib import Path

import torch
import torch.distributed as dist
from observing import save_what_a_worker_sees


def readers():
    return {
        "torch: default dtype": lambda: str(torch.ones(1).dtype),
        "torch: grad mode": lambda: torch.is_grad_enabled(),
        "torch: inference mode": lambda: torch.ones(1).is_inference(),
        "torch: deterministic algorithms": lambda: torch.are_deterministic_algorithms_enabled(),
        "torch: matmul precision": lambda: torch.get_float32_matmul_precision(),
        "torch: anomaly detection": lambda: torch.is_anomaly_enabled(),
        "torch: default device": lambda: str(torch.ones(1).device),
        "torch: print options": lambda: str(torch.tensor([1 / 3], device="cpu")),
        "torch: CPU autocast": lambda: torch.is_autocast_enabled("cpu"),
        "torch: hooks for all modules": lambda: torch.nn.Identity()(1),
        "torch: threads": lambda: torch.get_num_threads(),
        "torch.multiprocessing: sharing strategy": lambda: torch.multiprocessing.get_sharing_strategy(),
        "torch.distributed: rank": lambda: [dist.get_rank(), dist.get_world_size()],
    }


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.set_deterministic_debug_mode("error")
    torch.set_float32_matmul_precision("medium")
    torch.nn.modules.module.register_module_forward_hook(lambda module, given, result: 2 * result)
    torch.set_num_threads(7)
    torch.multiprocessing.set_sharing_strategy("file_system")
    dist.init_process_group("gloo", init_method=Path("store").absolute().as_uri(), rank=0, world_size=1)
    torch.autograd.set_detect_anomaly(True)
    torch.set_printoptions(precision=2)
    torch.set_default_device("meta")
    with torch.inference_mode(), torch.autocast("cpu"):
        save_what_a_worker_sees(readers)
    dist.destroy_process_group()
