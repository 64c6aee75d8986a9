"""Sorting and selection. NaN is the largest value, and equal values keep their order."""

import operator
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import index_along, wrap_dim
from samebits.ops.define.declare import Defer, leave_alone, require, untouched
from samebits.ops.reductions.extrema import as_words
from samebits.ops.scatter.indices import require_writable
from samebits.primitives.bypass import bypass

Selection = tuple[Tensor, Tensor]
_FEW = 64  # so many values are compared sooner in Python than by ops

leave_alone("searchsorted bucketize", "A binary search, with the same probes on every device.")
untouched.composed("sort", "A stable sort.")


def sort_keys(x: Tensor) -> Tensor:
    """Integers in the order of x: both zeros give 0, and every NaN gives the largest."""
    if not x.is_floating_point():
        return x.view(torch.uint8) if x.dtype is torch.bool else x
    words = as_words(x)
    largest = torch.iinfo(words.dtype).max
    with bypass():
        return torch.where(words < 0, -(words & largest), words).masked_fill_(x.isnan(), largest)


def stable_sort(x: Tensor, dim: int, descending: bool = False) -> Selection:
    with bypass():
        if x.is_cpu:
            return x.sort(dim=dim, descending=descending, stable=True)
        # A radix sort would order NaNs by their bits.
        indices = sort_keys(x).argsort(dim=dim, descending=descending, stable=True)
        return x.gather(dim, indices), indices


@untouched("sort.stable")
def sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """A stable sort, whatever `stable` says. NaN is the largest value; -0 and +0 tie."""
    if x.is_cpu:
        return Defer(x, stable=True, dim=dim, descending=descending)
    return stable_sort(x, dim, descending)


def _compare(x: Tensor, pivot: Tensor, descending: bool) -> tuple[Tensor, Tensor]:
    """Which elements a sort puts strictly before the pivot, and which tie with it."""
    if x.is_floating_point() and pivot.isnan().any():
        x, pivot = sort_keys(x), sort_keys(pivot)
    return ~(x <= pivot) if descending else x < pivot, x == pivot


@untouched("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The first k of a stable sort, whatever `sorted` says."""
    if not x.ndim or not x.numel() or k == 0:
        return Defer()
    length = x.shape[wrap_dim(dim, x.ndim)]
    require(0 < k <= length, "selected index k out of range")
    require(x.dtype is not torch.bool, "topk does not support bool")
    with bypass():
        if length <= 2 * k or (x.is_cuda and (x.element_size() == 8 or length >= 2**31)):
            return _first(stable_sort(x, dim, largest), dim, k)
        if x.is_cuda:  # no two of these ranks tie, so the host need not look at the result
            positions = index_along(x, dim)
            ranks = torch.add(
                -positions if largest else positions, sort_keys(x).long(), alpha=length
            )
            indices = ranks.topk(k, dim, largest).indices.contiguous()
            return x.gather(dim, indices), indices
        # PyTorch finds the right values. Those beyond k show whether it has met all that tie.
        spare = k + 16 if length > 256 * k else 1
        values, indices = x.topk(k + spare, dim, largest)
        precedes = operator.gt if largest else operator.lt
        if _are_distinct(values, dim, k, precedes):
            return _first((values, indices), dim, k)
        cut = values.narrow(dim, k - 1, 1)
        if not precedes(cut, values.narrow(dim, -1, 1)).all():
            before, tied = _compare(x, cut, largest)
            ranks = torch.where(tied, index_along(x, dim), length).masked_fill_(before, -1)
            indices = ranks.topk(k, dim, largest=False, sorted=False).indices
        indices = indices.sort(dim).values
        values, order = stable_sort(x.gather(dim, indices), dim, largest)
        return _first((values, indices.gather(dim, order)), dim, k)


def _are_distinct(values: Tensor, dim: int, k: int, precedes: Any) -> bool:
    """Whether each of the first k values is strictly before the next."""
    if values.ndim == 1 and k <= _FEW:
        return all(map(precedes, listed := values.tolist(), listed[1 : k + 1]))
    return bool(precedes(values.narrow(dim, 0, k), values.narrow(dim, 1, k)).all())


def _first(selection: Selection, dim: int, k: int) -> Selection:
    values, indices = selection
    return values.narrow(dim, 0, k).contiguous(), indices.narrow(dim, 0, k).contiguous()


def _selected(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> Selection:
    values = x.gather(dim, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _locate(x: Tensor, value: Tensor, position: Tensor | int, dim: int) -> Tensor:
    """The index of the element that a stable sort puts at `position`, given its value."""
    before, tied = _compare(x, value, descending=False)
    earlier_ties = (position - before.sum(dim, keepdim=True)).clamp_(min=0)
    return (tied.cumsum(dim) <= earlier_ties).sum(dim, keepdim=True)


def _locate_by_sorting(x: Tensor, position: Tensor | int, dim: int) -> Tensor:
    """For CUDA, whose selection kernels raise under `torch.use_deterministic_algorithms`."""
    order = stable_sort(x, dim)[1]
    return (
        order.gather(dim, position)
        if isinstance(position, Tensor)
        else order.narrow(dim, position, 1)
    )


@untouched("kthvalue.values")
def kthvalue(
    x: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, values: Tensor, indices: Tensor
) -> Any:
    """Element k of a stable sort."""
    if not x.ndim or not x.numel():
        return Defer()
    require_writable(values, x)
    with bypass():
        if x.is_cuda:
            require(0 < k <= x.shape[dim], "k is out of range")
            index = _locate_by_sorting(x, k - 1, dim)
        else:
            index = _locate(x, x.kthvalue(k, dim, keepdim=True).values, k - 1, dim)
        found = _selected(x, index, dim, keepdim)
        require((values.dtype, indices.dtype) == (x.dtype, torch.int64), "bad output dtypes")
        for out, result in zip((values, indices), found, strict=True):
            torch.ops.aten.clone.out(result, out=out)
    return values, indices


untouched.composed("kthvalue", "Element k of a stable sort.")


@untouched("median.dim")
def median(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    """The lower middle element of a stable sort, or the first NaN."""
    if not x.ndim or not x.numel():
        return Defer()
    with bypass():
        if x.is_cuda:
            length, numbers = x.shape[dim], (x == x).sum(dim, keepdim=True)
            position = torch.where(numbers < length, numbers, (length - 1) // 2)
            return _selected(x, _locate_by_sorting(x, position, dim), dim, keepdim)
        value = x.median(dim, keepdim=True).values
        position = torch.where(value.isnan(), 0, (x.shape[dim] - 1) // 2)
        return _selected(x, _locate(x, value, position, dim), dim, keepdim)


@untouched("nanmedian.dim")
def nanmedian(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    """The lower middle element of a stable sort of those that are not NaN, or the first NaN."""
    if not x.ndim or not x.numel():
        return Defer()
    with bypass():
        position = ((x == x).sum(dim, keepdim=True) - 1) >> 1
        if x.is_cuda:
            return _selected(x, _locate_by_sorting(x, position.clamp_(min=0), dim), dim, keepdim)
        value = x.nanmedian(dim, keepdim=True).values
        return _selected(x, _locate(x, value, position, dim), dim, keepdim)


@untouched("median")
def median_of_all(x: Tensor) -> Tensor:
    """The lower middle element of a stable sort, or NaN."""
    if x.is_cuda and x.numel():
        return median(x.flatten(), 0)[0]
    with bypass():
        value = x.median()
        return value if value or not x.numel() else median(x.flatten(), 0)[0]


@untouched("nanmedian")
def nanmedian_of_all(x: Tensor) -> Tensor:
    """The lower middle element of a stable sort of those that are not NaN."""
    if x.is_cuda and x.numel():
        return nanmedian(x.flatten(), 0)[0]
    with bypass():
        value = x.nanmedian()
        return value if value or not x.numel() else nanmedian(x.flatten(), 0)[0]


@untouched("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The smallest of the commonest values, at its lowest index. No NaN equals another."""
    if not x.ndim or not x.numel():
        return Defer()
    with bypass():
        values, indices = stable_sort(x, dim)
        positions = index_along(x, dim)
        run_starts = torch.where(values != values.roll(1, dim), positions, 0).cummax(dim).values
        longest = (positions - run_starts).argmax(dim, keepdim=True)
        return _selected(x, indices.gather(dim, run_starts.gather(dim, longest)), dim, keepdim)
