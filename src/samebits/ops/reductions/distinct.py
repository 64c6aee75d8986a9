"""Distinct values. No NaN equals another, and of -0 and +0 the first stands for both."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import wrap_dim
from samebits.ops.define.declare import Defer, untouched
from samebits.ops.reductions.order import sort_keys, stable_sort
from samebits.primitives.bypass import bypass

Groups = tuple[Tensor, Tensor, Tensor]


def _runs(x: Tensor) -> Groups:
    """The first of each run of equal slices, the run of each slice, and the runs' lengths."""
    differs = x != x.roll(1, 0)
    starts = differs.flatten(1).any(1) if x.ndim > 1 else differs
    starts[0] = True
    run = starts.cumsum(0) - 1
    return x[starts], run, run.bincount()


def _unsorted(groups: Groups, order: Tensor) -> Groups:
    values, run, counts = groups
    return values, torch.empty_like(run).index_copy_(0, order, run), counts


def _as_asked(groups: Groups, x: Tensor, return_inverse: bool, return_counts: bool) -> Groups:
    values, inverse, counts = groups
    inverse = inverse.view(x.shape) if return_inverse else inverse.new_empty(0)
    return values, inverse, counts if return_counts else counts.new_empty(0)


@untouched("_unique2")
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """In increasing order, whatever `sorted` says. Each NaN is distinct; the first zero is kept."""
    if not x.is_floating_point() or not x.numel():
        return Defer(x, True, return_inverse, return_counts)
    with bypass():
        values, order = stable_sort(x.flatten(), 0)
        return _as_asked(_unsorted(_runs(values), order), x, return_inverse, return_counts)


@untouched("_unique")
def unique_without_counts(x: Tensor, sorted: bool = True, return_inverse: bool = False) -> Any:
    """In increasing order, whatever `sorted` says. Each NaN is distinct; the first zero is kept."""
    return torch.ops.aten._unique2(x, True, return_inverse)[:2]


@untouched("unique_dim")
def unique_slices(
    x: Tensor,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    """In lexicographic order, with NaN last. Of equal slices the first is kept."""
    if not x.is_floating_point() or not x.numel() or not x.ndim:
        return Defer()
    with bypass():
        slices = x.movedim(dim, 0)
        ranks = sort_keys(slices).unique(dim=0, return_inverse=True)[1]
        order = ranks.argsort(stable=True)
        values, inverse, counts = _unsorted(_runs(slices[order]), order)
        return values.movedim(0, dim), inverse, counts


@untouched("unique_dim_consecutive")
def unique_consecutive_slices(
    x: Tensor, dim: int, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The first slice of each run of equal ones."""
    if not x.is_floating_point() or not x.numel() or not x.ndim:
        return Defer()
    with bypass():
        values, inverse, counts = _runs(x.movedim(dim, 0))
        return values.movedim(0, dim), inverse, counts


@untouched("unique_consecutive")
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal values."""
    if not x.is_floating_point() or not x.numel():
        return Defer()
    if dim is not None and (wrap_dim(dim, x.ndim) or x.ndim > 1):
        return unique_consecutive_slices(x, dim)
    with bypass():
        return _as_asked(_runs(x.flatten()), x, return_inverse, return_counts)
