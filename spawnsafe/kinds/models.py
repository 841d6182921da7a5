"""torch's models, and the trainers that hold them."""

from __future__ import annotations

import sys

from spawnsafe.kinds.kind import FINE, LOAD_MAY_FAIL, Call, Kind, SendContext, Unmovable
from spawnsafe.program.ownership import mro, own_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

# What a Lightning trainer tells without doing anything.
_READINGS = (
    "current_epoch global_step max_epochs min_epochs max_steps min_steps accumulate_grad_batches"
    " global_rank local_rank node_rank world_size num_nodes num_devices is_global_zero precision"
    " training validating testing predicting evaluating sanity_checking state"
).split()
_NO_MEMBER = "it belongs to a process group, of which a worker is no member"


def _in_lightning(name: str) -> str:
    return f"lightning.pytorch.{name} pytorch_lightning.{name}"


class TrainerLeftBehind:
    """Tells what the trainer told when the worker started. Any other use is that of a placeholder."""

    def __init__(self, readings: dict[str, object]) -> None:
        vars(self).update(readings)

    def __getattr__(self, name: str) -> Any:
        from spawnsafe.kinds.placeholder import _stop

        if name.startswith("__"):
            raise AttributeError(name)
        _stop(
            f"spawnsafe: this worker used trainer.{name}, but the Trainer was left behind, except for its"
            " counters, ranks and stage. Store the value on the dataset or module before the worker starts."
        )


def _leave_trainer(trainer: Any, context: SendContext) -> Reduction:
    if context.sender.is_direct(trainer):
        raise Unmovable(_NO_MEMBER)
    return TrainerLeftBehind, (
        {name: getattr(trainer, name) for name in _READINGS if hasattr(trainer, name)},
    )


def _is_distributed(trainer: Any, context: SendContext) -> bool:
    """Whether it has wrapped its model for a process group. Any other trainer is sent as spawn sends it."""
    distributed = sys.modules["torch"].distributed
    is_member = context.starting and distributed.is_available() and distributed.is_initialized()
    return is_member and trainer.model is not trainer.lightning_module


def _has_trainer(module: Any, context: SendContext) -> bool:
    trainer = own_attributes(module).get("_trainer")
    return context.sender.replaces_fork and any(cls.__name__ == "Trainer" for cls in mro(type(trainer)))


def _carry_with_link(module: Any, context: SendContext) -> Reduction:
    """Its own hook drops the trainer, after which `current_epoch` and `global_rank` silently read 0."""
    function, args, state, *rest = module.__reduce_ex__(context.protocol)
    left, readings = _leave_trainer(module._trainer, context)
    return function, args, state | {"_trainer": Call(left, *readings)}, *rest


def _is_parametrized(module: Any, context: SendContext) -> bool:
    """torch has given it a class of its own, which refuses to be pickled."""
    hook = vars(type(module)).get("__getstate__")
    return getattr(hook, "__module__", None) == "torch.nn.utils.parametrize"


def _carry_parametrized(module: Any, context: SendContext) -> Reduction:
    cls: Any = type(module).__bases__[0]
    state = cls.__getstate__(module) if hasattr(cls, "__getstate__") else vars(module)
    return object.__new__, (cls,), (state, list(module.parametrizations)), None, None, _parametrize


def _parametrize(module: Any, parts: tuple[Any, list[str]]) -> None:
    from torch.nn.utils import parametrize

    module.__setstate__(parts[0])
    parametrize._inject_new_class(module)
    for name in parts[1]:
        parametrize._inject_property(module, name)


DISTRIBUTED = Kind(
    "distributed training",
    "torch.nn.parallel.distributed.DistributedDataParallel"
    " torch.distributed.fsdp.fully_sharded_data_parallel.FullyShardedDataParallel",
    why=_NO_MEMBER,
    fix="keep it out of what the worker is given, or send its `.module`",
    when=lambda model, context: context.starting,
    plain_python=LOAD_MAY_FAIL,
)

KINDS = [
    DISTRIBUTED,
    Kind(
        "trainer",
        _in_lightning("trainer.trainer.Trainer"),
        why=f"{_NO_MEMBER}; it gets only the trainer's counters",
        fix="keep it out of what the worker is given, as by making collate_fn a plain function",
        when=_is_distributed,
        carry=_leave_trainer,
        parts=lambda trainer: (),
        plain_python=LOAD_MAY_FAIL,
        traits="subclass",
    ),
    Kind(
        "trainer",
        _in_lightning("core.module.LightningModule"),
        when=_has_trainer,
        carry=_carry_with_link,
        plain_python=FINE,
        traits="subclass",
    ),
    Kind(
        "parametrized module",
        "torch.nn.modules.module.Module",
        why="torch gives a module with a parametrization, such as weight_norm, a class that refuses pickling",
        fix="send the state_dict, and build the module in the worker",
        when=_is_parametrized,
        carry=_carry_parametrized,
        traits="subclass",
    ),
]
