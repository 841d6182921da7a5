"""Gives a worker a private copy of a tensor on a device. What torch sends is the parent's own memory."""

from __future__ import annotations

import sys
from copy import deepcopy
from typing import Any

from spawnsafe.kinds.kind import Unmovable
from spawnsafe.kinds.placeholder import Placeholder

_MOST_COPIED_AHEAD = 1 << 26  # bytes of the device for one snapshot, so that the parent may go on writing
_CHUNK = 1 << 21


class Offer:
    """A tensor's values at a worker's start. Only a worker that lacks them spends memory on them."""

    def __init__(self, tensor: Any, source: Any) -> None:
        self.source, self.fingerprint = source, _fingerprint(tensor)
        self.is_parameter = type(tensor) is sys.modules["torch"].nn.Parameter
        self.requires_grad = tensor.requires_grad

    def take(self, own: Any, memo: dict) -> Any:
        """Updates the worker's own tensor, or makes one. `memo` keeps the views of one storage together."""
        if own is not None and _fingerprint(own) == self.fingerprint:
            return own
        if type(self.source) is Placeholder:
            raise Unmovable("torch could not open the parent's memory on the device")
        copy = deepcopy(self.source, memo)
        if _fingerprint(copy) != self.fingerprint:
            raise Unmovable("the parent changed it while the worker was starting")
        if own is not None:
            own.data = copy.to(own.device, own.dtype)
            return own
        if self.is_parameter:
            return sys.modules["torch"].nn.Parameter(copy, self.requires_grad)
        return copy.requires_grad_(self.requires_grad)


def offers(tensors: list[Any]) -> dict[int, object]:
    """What to send for each tensor, by its id. One that is more than a view of a storage goes as it is."""
    torch, memo, room = sys.modules["torch"], dict[Any, Any](), _MOST_COPIED_AHEAD
    found: dict[int, object] = {id(tensor): tensor for tensor in tensors}
    is_copied: dict[int, bool] = {}
    for tensor in tensors:
        is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
        if is_dense and tensor.is_leaf and type(tensor) in (torch.Tensor, torch.nn.Parameter):
            storage, source = tensor.untyped_storage(), tensor.detach()
            if storage._cdata not in is_copied:
                is_copied[storage._cdata] = fits = storage.nbytes() <= room
                room -= storage.nbytes() if fits else 0
            found[id(tensor)] = Offer(tensor, deepcopy(source, memo) if is_copied[storage._cdata] else source)
    return found


def _fingerprint(tensor: Any) -> list[int]:
    """Sums of its bytes under random weights, computed on its device."""
    if tensor.is_meta or not tensor.numel():
        return []
    torch, device = sys.modules["torch"], tensor.device
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().as_strided([tensor.numel()], [1])
    chunks, generator = flat.view(torch.uint8).split(_CHUNK), torch.Generator(device).manual_seed(0)
    weights = torch.randint(1 << 32, chunks[0].shape, generator=generator, device=device)
    return list(torch.stack([(chunk * weights[: len(chunk)]).sum() for chunk in chunks]).tolist())
