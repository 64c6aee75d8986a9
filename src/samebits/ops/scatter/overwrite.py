"""Writes that replace a value. Of several to one position, the last in logical order wins."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import index_along
from samebits.ops.define.declare import Defer, between_devices, exact, untouched
from samebits.ops.elementwise.casts import fill_value
from samebits.ops.scatter.indices import FEW, Writes, by_slices, in_range
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu.indices import last_equal

between_devices("index_fill")

_SMALL_TABLE = 1 << 20  # positions, which cost less to allocate than a few indices do to sort


def last_writers(index: Tensor, size: int) -> Tensor | None:
    """For each write, the last one that goes to the same position; None if no position repeats.

    A GPU is not asked whether any does.
    """
    count = len(index)
    if index.is_cuda and count > 1:
        with bypass():
            positions, order = index.sort(stable=True)
            return order[torch.searchsorted(positions, index.contiguous(), right=True) - 1]
    if index.is_cpu and size <= max(16 * count, _SMALL_TABLE):
        return last_equal(index, size)
    if count <= 1 or (count <= FEW and len(set(index.tolist())) == count):
        return None
    with bypass():
        if (index[1:] > index[:-1]).all():
            return None
        if size > max(16 * count, _SMALL_TABLE):
            distinct, index = index.unique(return_inverse=True)
            size = len(distinct)
        order = torch.arange(count, device=index.device)
        # Only what is named is written or read, by one thread and in order.
        last = index.new_empty(size).scatter_(0, index, order).index_select(0, index)
        return None if last.equal(order) else last


def agreeing_source(writes: Writes) -> Tensor | None:
    """A source in which writes to one position are equal, so that their order cannot matter.

    None if the given one is such.
    """
    if not writes.source.stride(writes.dim):
        return None
    last = last_writers(writes.positions, math.prod(writes.sizes))
    return None if last is None else writes.source.index_select(writes.dim, last)


@untouched("index_copy")
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Defer:
    """Of several writes to one position, the last wins."""
    if index.numel() <= 1:
        return Defer()
    agreeing = agreeing_source(by_slices(x, dim, index, source))
    return Defer() if agreeing is None else Defer(x, dim, index, agreeing)


def agreeing_elements(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`agreeing_source` for `scatter`, where only writes along one line can meet."""
    with bypass():
        order = index_along(index, dim).expand_as(index)
        last = torch.zeros_like(x, dtype=torch.int64).scatter_reduce_(dim, index, order, "amax")
        return source.gather(dim, last.gather(dim, index))


def _check_before_writing(x: Tensor, dim: int, index: Tensor, out: Tensor | None) -> None:
    """PyTorch's kernel finds a bad index only on its way."""
    if out is not None:
        in_range(index, x.shape[dim] if x.ndim else 1)


@untouched("scatter.src")
def scatter(x: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Defer:
    """Of several writes to one position, the last wins."""
    _check_before_writing(x, dim, index, out)
    if x.is_cpu or index.numel() <= 1:  # on the CPU, one thread walks each line from its start
        return Defer()
    return Defer(x, dim, index, agreeing_elements(x, dim, index, src))


@exact("scatter.value")
def scatter_value(
    x: Tensor, dim: int, index: Tensor, value: Any, *, out: Tensor | None = None
) -> Defer:
    """The value rounded once to the tensor's dtype."""
    _check_before_writing(x, dim, index, out)
    return Defer(x, dim, index, fill_value(value, x.dtype))


@exact("index_fill_.int_Scalar", "index_fill_.int_Tensor")
def index_fill_(x: Tensor, dim: int, index: Tensor, value: Any) -> Defer:
    """The value rounded once to the tensor's dtype."""
    if x.numel():
        in_range(index, x.shape[dim] if x.ndim else 1, wrap=True)
    return Defer(x, dim, index, fill_value(value, x.dtype))


exact.composed("index_fill", "The value rounded once to the tensor's dtype.")


def may_overlap(size: Sequence[int], stride: Sequence[int]) -> bool:
    reach = 0
    for step, n in sorted(zip(stride, size, strict=True)):
        if n > 1 and step <= reach:
            return True
        reach += step * (n - 1)
    return False


@untouched("as_strided_scatter")
def as_strided_scatter(
    x: Tensor, source: Tensor, size: list[int], stride: list[int], offset: int | None = None
) -> Defer:
    """Of several writes to one position, the last wins."""
    if not source.numel() or list(source.shape) != size or not may_overlap(size, stride):
        return Defer()
    with bypass():
        reach = sum(step * (n - 1) for step, n in zip(stride, size, strict=True))
        positions = torch.arange(reach + 1, device=x.device).as_strided(size, stride).flatten()
        last = last_writers(positions, reach + 1)
    return Defer() if last is None else Defer(x, source.take(last).view(size), size, stride, offset)
