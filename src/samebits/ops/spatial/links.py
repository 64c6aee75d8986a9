"""Sums over listed links between the positions of two grids, the same for every channel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.ops.reductions.quotients import zeros_along
from samebits.ops.spatial.caching import keep_small
from samebits.primitives import sums


def joined(positions: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """The flat index of each combination of one position from every dimension's list."""
    result = positions[0]
    for more, size in zip(positions[1:], sizes[1:], strict=True):
        result = (result[:, None] * size + more).reshape(-1)
    return result


def outer_product(factors: Sequence[Tensor]) -> Tensor:
    result = factors[0]
    for more in factors[1:]:
        result = result[..., None] * more
    return result


def as_rows(x: Tensor, dims: int) -> Tensor:
    """(positions, channels): the last `dims` dimensions become rows, which sums read as vectors."""
    lead = x.ndim - dims
    return x.reshape(math.prod(x.shape[:lead]), math.prod(x.shape[lead:])).T.contiguous()


def from_rows(rows: Tensor, shape: Sequence[int]) -> Tensor:
    return rows.T.reshape(shape)


def summed(
    x: Tensor,
    dims: int,
    sizes: Sequence[int],
    targets: Tensor,
    sources: Tensor | None = None,
    divisor: Tensor | None = None,
) -> Tensor:
    """Adds value sources[i] of x's last `dims` dimensions to element targets[i] of a zero grid."""
    rows = as_rows(x, dims)
    base = zeros_along(rows, 0, math.prod(sizes))
    totals = sums.scatter_total(base, 0, targets, rows, rows=sources, divisor=divisor)
    return from_rows(totals, (*x.shape[: x.ndim - dims], *sizes))


@keep_small
def _counting(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, device=device)


def counting(count: int, like: Tensor) -> Tensor:
    """0, 1, 2 and so on, which nobody may write."""
    return _counting(count, like.device)
