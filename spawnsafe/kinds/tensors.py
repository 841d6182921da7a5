"""torch tensors. Spawn moves each one to shared memory, where fork gives a worker a private copy."""

from __future__ import annotations

import sys
from bisect import bisect_right, insort
from operator import itemgetter

from spawnsafe.kinds import maps
from spawnsafe.kinds.arrays import bases, is_tensor
from spawnsafe.kinds.kind import FINE, LOAD_MAY_FAIL, Call, Kind, SendContext, Unmovable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.kinds.kind import Reduction
    from spawnsafe.system.anonymous import AnonymousFile

_SMALLEST_MAPPED = 1 << 12
_SENDABLE_DEVICES = ("cpu", "cuda", "meta")
_WINDOW = "_spawnsafe_window"


def is_shared_tensor(obj: Any) -> bool:
    is_made = is_tensor(obj) and "Uninitialized" not in type(obj).__name__
    return is_made and obj.device.type == "cpu" and str(obj.layout) == "torch.strided" and obj.is_shared()


def memory_of(storage: Any) -> Any:
    """The storage's bytes, not copied. Seen through NumPy, it could never again be resized."""
    import ctypes

    return (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr() or 1)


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
    if _is_bare(tensor):  # a dataset may hold very many, and this is several times as fast
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return _bare_tensor, (tensor.untyped_storage(), tensor.dtype, *layout)
    reduction = tensor.__reduce_ex__(context.protocol)
    return (
        reduction if tensor.grad is None else (_with_grad, (Call(reduction[0], *reduction[1]), tensor.grad))
    )


def _is_bare(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_dense = tensor.layout is torch.strided and not (
        tensor.is_quantized or tensor.is_nested or tensor.is_meta
    )
    has_more = (
        tensor.requires_grad or tensor.grad is not None or tensor.is_conj() or tensor.is_neg() or vars(tensor)
    )
    return type(tensor) is torch.Tensor and is_dense and not has_more


def _bare_tensor(storage: Any, dtype: Any, *layout: Any) -> Any:
    return sys.modules["torch"].empty(0, dtype=dtype, device="cpu").set_(storage, *layout)


def _with_grad(tensor: Any, grad: Any) -> Any:
    tensor.grad = grad
    return tensor


def _is_private_storage(storage: Any, context: SendContext) -> bool:
    if not context.sender.replaces_fork or storage.device.type != "cpu" or storage.is_shared():
        return False
    is_torchs_own = hasattr(storage, "resizable") and storage.resizable()
    return is_torchs_own or not maps.is_written_jointly(storage.data_ptr(), context)


def _is_mapped_file(storage: Any, context: SendContext) -> bool:
    """Whether it views a shared map that is not torch's own. torch would move it off that map."""
    if (
        not context.sender.replaces_fork
        or storage.device.type != "cpu"
        or _is_private_storage(storage, context)
    ):
        return False
    if storage.is_shared() and not getattr(storage, "filename", None):
        return False
    try:
        return bool(_carry_mapped_file(storage, context))
    except (Unmovable, OSError):
        return False


def _carry_mapped_file(storage: Any, context: SendContext) -> Reduction:
    return _mapped, (*maps.send_region(storage.data_ptr(), context), storage.nbytes())


def _carry_storage(storage: Any, context: SendContext) -> Reduction:
    if context.dry:
        return _filled, (b"",)
    if around := _array_around(storage, context):
        return _storage_in, (*around, storage.nbytes())
    # Before torch 2.1, each view has a wrapper of its own.
    if (first := context.shared.setdefault(("storage", storage._cdata), storage)) is not storage:
        return _same, (first,)
    large = storage.nbytes() >= _SMALLEST_MAPPED
    return (large and _stored(storage, context)) or (_filled, (bytes(memory_of(storage)),))


def _array_around(storage: Any, context: SendContext) -> tuple[Any, int] | None:
    """The earlier array of which `from_numpy` has made this storage, and the offset in it."""
    arrays, address = context.shared.get("arrays", []), storage.data_ptr()
    if index := bisect_right(arrays, address, key=itemgetter(0)):
        start, array = arrays[index - 1]
        if storage.nbytes() and address + storage.nbytes() <= start + array.nbytes:
            return array, address - start
    return None


def _views_tensor(array: Any, context: SendContext) -> bool:
    """Whether `tensor.numpy()` has made it. Any other array is noted, for `_array_around`."""
    if not (context.sender.replaces_fork and "torch" in sys.modules and type(array).__name__ == "ndarray"):
        return False
    if is_tensor(bases(array)[-1]):
        return bool(array.size)
    if array.flags.forc and array.flags.writeable and not array.dtype.hasobject:
        insort(context.shared.setdefault("arrays", []), (maps.address_of(array), array), key=itemgetter(0))
    return False


def _carry_tensors_view(array: Any, context: SendContext) -> Reduction:
    storage = bases(array)[-1].untyped_storage()
    layout = array.shape, array.dtype, maps.address_of(array) - storage.data_ptr(), array.strides
    return _array_of, (storage, *layout)


def _array_of(storage: Any, shape: tuple, dtype: Any, offset: int, strides: tuple) -> Any:
    import numpy
    import torch

    memory = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    return numpy.ndarray(shape, dtype, memory, offset, strides)


def _storage_in(array: Any, offset: int, length: int) -> Any:
    return _mapped(array.reshape(-1, order="A").view("B"), offset, length)


def _stored(storage: Any, context: SendContext) -> Reduction | None:
    """Maps the one copy that all workers have in common, if a file can be made for it."""
    from spawnsafe.kinds.store import Segment, store

    extent = storage.data_ptr(), storage.nbytes()
    # The store keeps a copy for as long as this object lives. A weak reference would crash torch 2.0.
    if vars(storage).get(_WINDOW, (None,))[0] != extent:
        vars(storage)[_WINDOW] = extent, memory_of(storage)
    try:
        segment = context.shared.get(Segment) or context.shared.setdefault(Segment, Segment())
        [copy] = store([memoryview(vars(storage)[_WINDOW][1]).cast("B")], context.sender.batch, segment)
    except OSError:
        return None
    memory = context.shared.setdefault(copy.segment, Call(_map_privately, copy.segment.file))
    return _mapped, (memory, copy.offset, copy.length)


def _same(obj: object) -> object:
    return obj


def _map_privately(file: AnonymousFile) -> Any:
    return file.map(private=True)


def _mapped(memory: Any, offset: int, length: int) -> Any:
    import torch

    return torch.frombuffer(memory, dtype=torch.uint8, count=length, offset=offset).untyped_storage()


def _filled(data: bytes) -> Any:
    import torch

    storage = torch.UntypedStorage(len(data), device="cpu")
    memory_of(storage).raw = data
    return storage


def _is_on_other_device(tensor: Any, context: SendContext) -> bool:
    return _has_torchs_reducer(tensor, context) and tensor.device.type not in _SENDABLE_DEVICES


DISTRIBUTED = Kind(
    "distributed training",
    "torch.nn.parallel.distributed.DistributedDataParallel",
    why="it belongs to a process group, of which a worker is no member",
    fix="keep it out of what the worker is given, or send its `.module`",
    when=lambda model, context: context.starting,
    plain_python=LOAD_MAY_FAIL,
)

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
        when=_is_private_storage,
        carry=_carry_storage,
        parts=lambda storage: (),
        plain_python=FINE,
        traits="subclass reducer",
    ),
    Kind(
        "shared array view",
        "torch.storage.UntypedStorage",
        when=_is_mapped_file,
        carry=_carry_mapped_file,
        parts=lambda storage: (),
        plain_python=FINE,
        traits="subclass reducer",
    ),
    Kind(
        "private tensor",
        "numpy.ndarray",
        when=_views_tensor,
        carry=_carry_tensors_view,
        parts=lambda array: (),
        plain_python=FINE,
        traits="reducer",
    ),
    DISTRIBUTED,
]
