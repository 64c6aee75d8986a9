"""Memory formats: results keep channels last where PyTorch's do."""

from collections.abc import Sequence

import torch
from torch import Tensor

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _has_channels_last(x: Tensor) -> bool:
    """Whether strides grow from the channels through the reversed spatial dimensions."""
    strides = x.stride()
    if len(strides) not in _CHANNELS_LAST or not 0 < strides[1] <= strides[-1]:
        return False
    shape, least = x.shape, 0
    for d in (1, *range(len(shape) - 1, 1, -1), 0):
        if shape[d] == 0 or strides[d] < least or (d == 0 and least == strides[1]):
            return False
        least = strides[d] * shape[d]
    return True


def format_of(*tensors: Tensor) -> torch.memory_format:
    """Channels last if any of the tensors has them so."""
    for x in tensors:
        if _has_channels_last(x):
            return _CHANNELS_LAST[x.ndim]
    return torch.contiguous_format


def empty(shape: Sequence[int], like: Tensor, layout: torch.memory_format) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def in_format(x: Tensor, layout: torch.memory_format) -> Tensor:
    """x with that format's own strides, which `contiguous` leaves open for dimensions of size 1."""
    result = empty(x.shape, x, layout)
    if x.is_contiguous(memory_format=layout):
        return x.as_strided(x.shape, result.stride())
    return result.copy_(x)
