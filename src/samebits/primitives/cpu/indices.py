"""Questions about indices, each of which would take several of PyTorch's ops."""

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives.bypass import bypass


def extremes(index: Tensor) -> tuple[int, int]:
    """The least and the greatest of some integers on any device, or 0 and -1 if there are none."""
    if not index.numel():
        return 0, -1
    if index.is_cpu and index.dtype is torch.int64:
        return cpu.native.index_extremes(index)
    with bypass():
        low, high = torch.stack(index.aminmax()).tolist()
    return low, high


def last_equal(index: Tensor, size: int) -> Tensor | None:
    """For each of a vector of positions below `size`, the last place that holds it too.

    None if no position repeats.
    """
    return cpu.native.last_writers(index, size)
