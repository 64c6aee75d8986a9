"""Carries a primitive's arguments and results between devices, with their layouts."""

from typing import Any

import torch
from torch import Tensor

from samebits.primitives.nests import tensors_in

CPU = torch.device("cpu")


def _span(x: Tensor) -> Tensor:
    """The memory from the first element to the last."""
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided((last + 1 if x.numel() else 0,), (1,))


def copied(value: Any, device: torch.device) -> Any:
    """A copy on `device` of each tensor in `value`. Windows and broadcasts stay as small views."""
    if isinstance(value, Tensor):
        return _span(value).to(device, copy=True).as_strided(value.shape, value.stride())
    if isinstance(value, (list, tuple)):
        items = [copied(item, device) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def device_of(args: tuple[Any, ...]) -> torch.device:
    """The one device of the tensors. As in PyTorch, 0-dim CPU tensors may stand beside them."""
    devices = {x.device for x in tensors_in(args) if x.ndim or not x.is_cpu}
    if len(devices) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{' and '.join(sorted(map(str, devices)))}!"
        )
    return devices.pop()
