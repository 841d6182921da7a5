"""torch tensors. Spawn moves each one to shared memory, where fork gives a worker a private copy."""

from __future__ import annotations

import functools
import sys

from spawnsafe.kinds import maps, memory
from spawnsafe.kinds.arrays import is_in_torchs_shared_memory, is_shared_tensor
from spawnsafe.kinds.kind import FINE, Call, Kind, SendContext, Unmovable
from spawnsafe.system import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction

SENDABLE_DEVICES = ("cpu", "cuda", "meta")


def memory_of(storage: Any) -> Any:
    return memory.window(storage.data_ptr(), storage.nbytes())


def _has_torchs_reducer(tensor: Any, context: SendContext) -> bool:
    return getattr(context.table.get(type(tensor)), "__module__", "") == "torch.multiprocessing.reductions"


def _is_private_tensor(tensor: Any, context: SendContext) -> bool:
    return (
        context.sender.replaces_fork
        and _has_torchs_reducer(tensor, context)
        and tensor.device.type in ("cpu", "meta")
        and not is_shared_tensor(tensor)
    )


def _carry_tensor(tensor: Any, context: SendContext) -> Reduction:
    """As `torch.save` does, which keeps the attributes, the quantizer and the lazy conjugation."""
    torch = sys.modules["torch"]
    if type(tensor) is torch.Tensor and (reduction := _carry_if_bare(tensor, context)):
        context.shortcuts[type(tensor)] = _carry_if_bare
        return reduction
    if tensor.is_mkldnn:
        return torch.Tensor.to_mkldnn, (tensor.to_dense(),)
    if tensor.is_nested and not hasattr(torch._utils, "_rebuild_nested_tensor"):  # torch 2.0
        return torch.nested.nested_tensor, (list(tensor.unbind()),)
    reduction = tensor.__reduce_ex__(context.protocol)
    return (
        reduction if tensor.grad is None else (_with_grad, (Call(reduction[0], *reduction[1]), tensor.grad))
    )


def bare_layout(tensor: Any) -> Any:
    """Its layout if it is nothing but a view of a private storage, and otherwise None."""
    if (
        not tensor.is_cpu
        or tensor.layout is not sys.modules["torch"].strided
        or (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        or (tensor.requires_grad or tensor.grad is not None or vars(tensor))
        or tensor.untyped_storage().is_shared()
    ):
        return None
    return tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()


def _carry_if_bare(tensor: Any, context: SendContext) -> Reduction | None:
    """A dataset may hold very many."""
    if (layout := bare_layout(tensor)) is None:
        return None
    is_alone, storage = _holders(tensor) == _holders_when_alone(), tensor.untyped_storage()
    layout = context.shared.setdefault(layout, layout)  # which is then pickled once
    if is_alone and (length := storage.nbytes()) < memory.SMALLEST_MAPPED and storage.resizable():
        return memory.small_tensor, (memory.read(storage.data_ptr(), length), layout)
    return memory.tensor, (storage, layout)


def _holders(tensor: Any) -> tuple[int, int, int] | None:
    """The counts of what holds its memory. Anything that overlaps it adds to one. torch 2.0 does not tell."""
    storage, count = tensor.untyped_storage(), getattr(sys.modules["torch"]._C, "_storage_Use_Count", None)
    return count and (count(storage._cdata), tensor._use_count(), sys.getrefcount(storage))


@functools.cache
def _holders_when_alone() -> object:
    return _holders(sys.modules["torch"].empty(1, device="cpu")) or "never"


def _with_grad(tensor: Any, grad: Any) -> Any:
    tensor.grad = grad
    return tensor


def is_torchs_own(storage: Any) -> bool:
    """Whether it is known to lie in private memory that torch has allocated."""
    return hasattr(storage, "resizable") and storage.resizable() and not storage.is_shared()


def _suits_a_forked_worker(storage: Any, context: SendContext) -> bool:
    """Whether we can give it as fork would. torch would move it, also off a file that it shares."""
    if not context.sender.replaces_fork or storage.device.type != "cpu":
        return False
    if is_torchs_own(storage):
        return True
    if is_in_torchs_shared_memory(storage):
        return False
    is_shared = getattr(storage, "filename", None) or maps.is_written_jointly(storage.data_ptr(), context)
    return not is_shared or maps.shared_place(storage.data_ptr(), context) is not None


def _carry_storage(storage: Any, context: SendContext) -> Reduction:
    address, length = storage.data_ptr(), storage.nbytes()
    if context.dry or not length:
        return sys.modules["torch"].UntypedStorage, ()
    # Before torch 2.1, each view has a wrapper of its own.
    if (first := context.shared.setdefault(("storage", storage._cdata), storage)) is not storage:
        return _same, (first,)
    context.shortcuts[type(storage)] = _carry_if_torchs_own
    if not is_torchs_own(storage) and (
        place := memory.place_apart(storage, context.sender) or maps.shared_place(address, context)
    ):
        return memory.storage, ([(*place, memory.VIEWED)], 0, length)
    if outgoing := memory.outgoing(storage, context):
        return memory.storage, (outgoing, outgoing.add(storage), length)
    return memory.storage, ([(bytearray(memory_of(storage)), 0, memory.COPIED)], 0, length)


def _carry_if_torchs_own(storage: Any, context: SendContext) -> Reduction | None:
    return (
        _carry_storage(storage, context) if is_torchs_own(storage) and storage.device.type == "cpu" else None
    )


def _same(obj: object) -> object:
    return obj


def _is_on_other_device(tensor: Any, context: SendContext) -> bool:
    return _has_torchs_reducer(tensor, context) and tensor.device.type not in SENDABLE_DEVICES


def _defeats_torchs_reducer(tensor: Any, context: SendContext) -> bool:
    torch = sys.modules["torch"]
    if not (_has_torchs_reducer(tensor, context) and tensor.is_cpu) or context.sender.replaces_fork:
        return False
    if tensor.is_mkldnn or tensor.layout is not torch.strided:
        return bool(tensor.is_mkldnn)
    is_file = (storage := tensor.untyped_storage()).is_shared() and not is_in_torchs_shared_memory(storage)
    return is_file and torch.multiprocessing.get_sharing_strategy() == "file_descriptor"


def _as_fix_mode_would(tensor: Any, context: SendContext) -> Reduction:
    """Only for a report: where fix mode can carry it, it does so as a private tensor."""
    if context.dry and context.starting and not settings.fix:
        return int, ()
    raise Unmovable


def _is_inherited_through_torch(tensor: Any, context: SendContext) -> bool:
    return context.inheriting and _has_torchs_reducer(tensor, context) and tensor.device.type == "cuda"


KINDS = [
    Kind(
        "tensor in a graph",
        "torch.Tensor",
        when=lambda tensor, context: (
            type(tensor) in context.table and tensor.requires_grad and not tensor.is_leaf
        ),
        why="it was computed from a parameter, and its autograd graph cannot cross processes",
        fix="send tensor.detach(), or compute it in the worker;"
        " for weight_norm use torch.nn.utils.parametrizations",
        traits="reducer",
    ),
    Kind(
        "device tensor",
        "torch.Tensor",
        when=_is_on_other_device,
        why=lambda tensor: f"it is on the {tensor.device.type} device, whose memory torch cannot share",
        fix="send tensor.cpu(), and move it to the device in the process that computes with it",
        traits="reducer",
    ),
    Kind(
        "unshareable tensor",
        "torch.Tensor",
        when=_defeats_torchs_reducer,
        why="torch cannot share a tensor that is in MKL-DNN's layout, or comes from torch.from_file",
        fix="send tensor.to_dense().clone(), or map the file in the worker",
        carry=_as_fix_mode_would,
        parts=lambda tensor: (),
        traits="subclass reducer",
    ),
    Kind(  # a worker that cannot open it may have its own, and so must still start
        "device tensor",
        "torch.Tensor",
        when=_is_inherited_through_torch,
        carry=lambda tensor, context: context.table[type(tensor)](tensor),
        parts=lambda tensor: (),
        plain_python=FINE,
        traits="subclass reducer reopens",
    ),
    Kind(
        "private tensor",
        "torch.Tensor",
        when=_is_private_tensor,
        carry=_carry_tensor,
        plain_python=FINE,
        traits="subclass reducer",
    ),
    Kind(
        "private tensor",
        "torch.storage.UntypedStorage",
        when=_suits_a_forked_worker,
        carry=_carry_storage,
        parts=lambda storage: (),
        plain_python=FINE,
        traits="subclass reducer",
    ),
]
