"""Embedding tables: their gradients, their renormalisation, and bags of their rows."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import index_along
from samebits.ops.define.declare import exact, formula, require
from samebits.ops.reductions.quotients import scatter_quotients, zeros_along
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu.indices import extremes
from samebits.primitives.dtypes import FLOATS, working_dtype
from samebits.primitives.elementwise import cast, wide_formula
from samebits.primitives.expression import Value, where

SUM, MEAN, MAX = range(3)


def _flat(indices: Tensor) -> Tensor:
    require(indices.dtype in (torch.int64, torch.int32), "expected int64 or int32 indices")
    return indices.reshape(-1).long()


def _require_rows(index: Tensor, count: int) -> None:
    low, high = extremes(index)
    require(low >= 0 and high < count, "an index is out of range")


def _frequencies(index: Tensor, count: int) -> Tensor:
    _require_rows(index, count)
    return torch.bincount(index, minlength=count)


@exact("embedding_dense_backward")
def embedding_backward(
    grad: Tensor, indices: Tensor, count: int, padding_idx: int, scale_grad_by_freq: bool
) -> Any:
    """Each row is the sum of its uses' gradients; with `scale_grad_by_freq`, their mean."""
    if grad.is_complex():
        parts = torch.view_as_real(grad.resolve_conj()).flatten(-2)
        total = embedding_backward(parts, indices, count, padding_idx, scale_grad_by_freq)
        return torch.view_as_complex(total.unflatten(1, (grad.shape[-1], 2)))
    if grad.dtype not in FLOATS:
        raise NotImplementedError
    index = _flat(indices)
    source = grad.reshape(len(index), grad.shape[-1])
    divisor = _frequencies(index, count) if scale_grad_by_freq else None
    total = sums.scatter_total(zeros_along(source, 0, count), 0, index, source, divisor=divisor)
    if 0 <= padding_idx < count:
        total[padding_idx].zero_()
    return total


@wide_formula
def _shortened(x: Value, norm: Value, max_norm: Value) -> Value:
    return where(norm > max_norm, x * (max_norm / (norm + 1e-7)), x)


@formula("embedding_renorm_")
def embedding_renorm_(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Any:
    """A named row longer than max_norm becomes x * (max_norm / (norm + 1e-7)), in float64."""
    if weight.dtype not in FLOATS:
        raise NotImplementedError
    require(weight.ndim == 2, "expected a 2-D weight")
    index = _flat(indices)
    index = torch.where(index < 0, index + len(weight), index).unique()
    _require_rows(index, len(weight))
    rows = weight.index_select(0, index)
    wide = cast(rows, working_dtype(rows.dtype))
    norms = torch.linalg.vector_norm(wide, norm_type, 1, keepdim=True)
    return weight.index_copy_(0, index, _shortened(rows, norms, max_norm, dtype=rows.dtype))


formula.composed("embedding_renorm", "As `embedding_renorm_`.")


def _bags_of(offsets: Tensor, entries: int) -> Tensor:
    """The bag of each entry."""
    with bypass():
        return torch.bincount(offsets[1:], minlength=entries + 1)[:entries].cumsum(0)


def _members(index: Tensor, bag: Tensor, bags: int, padding_idx: int) -> Tensor | slice:
    """The entries that count: not padding, and not beyond the last offset."""
    with bypass():
        if padding_idx < 0 and bag.is_cpu and len(bag) and int(bag.max()) < bags:
            return slice(None)
        counts = bag < bags
        return (counts & (index != padding_idx) if padding_idx >= 0 else counts).nonzero()[:, 0]


@exact("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """The weighted sum, mean or maximum of each bag's rows. Ties go to the first, and NaN wins."""
    require(weight.dtype in FLOATS and weight.ndim == 2, "expected a 2-D floating-point weight")
    require(indices.ndim in (1, 2) and offsets.ndim == 1, "expected 1-D indices and offsets")
    require(mode in (SUM, MEAN, MAX), "unknown mode")
    index, starts = _flat(indices), _flat(offsets)
    bags = len(starts) - include_last_offset
    require(bags >= 0, "include_last_offset needs at least one offset")
    if per_sample_weights is not None:
        require(mode == SUM, "per_sample_weights needs mode='sum'")
        require(per_sample_weights.dtype is weight.dtype, "per_sample_weights has another dtype")
        require(per_sample_weights.shape == index.shape, "expected one weight for each index")
    kind = torch.promote_types(indices.dtype, offsets.dtype)
    if mode != MAX and padding_idx < 0 and weight.is_cpu and bags:
        with bypass():
            if not include_last_offset:
                starts = torch.constant_pad_nd(starts, (0, 1), len(index))
            if starts[0].item() == 0 and starts[-1].item() == len(index):
                total = sums.segment_total(
                    weight, starts, index, per_sample_weights, mean=mode == MEAN
                )
                sizes = starts.diff().to(kind)
                bag = torch.repeat_interleave(sizes, output_size=len(index))
                return total, bag, sizes, torch.zeros_like(sizes)
        starts = _flat(offsets)
    if len(starts):
        with bypass():
            first, last = int(starts[0]), int(starts[-1])
            require(first == 0 and last <= len(index), "the offsets do not span the indices")
            require((starts[1:] >= starts[:-1]).all(), "the offsets decrease")
    bag_of_entry = _bags_of(starts, len(index))
    members = _members(index, bag_of_entry, bags, padding_idx)
    rows, bag, weights = index[members], bag_of_entry[members], None
    if mode == MAX or not rows.is_cpu:  # else the sum checks them
        _require_rows(rows, len(weight))
    if per_sample_weights is not None:
        weights = per_sample_weights[members]
    with bypass():
        sizes = torch.bincount(bag, minlength=bags)
    if mode == MAX:
        result, winners = _bag_maxima(weight, rows, bag, bags)
    else:
        base, divisor = zeros_along(weight, 0, bags), sizes if mode == MEAN else None
        result = sums.scatter_total(
            base, 0, bag, weight, rows=rows, weights=weights, divisor=divisor
        )
        winners = torch.zeros_like(sizes)
    return result, bag_of_entry.to(kind), sizes.to(kind), winners.to(kind)


def _bag_maxima(weight: Tensor, rows: Tensor, bag: Tensor, bags: int) -> tuple[Tensor, Tensor]:
    """The maxima and the rows that hold them; zeros for an empty bag."""
    values, shape, none = weight.index_select(0, rows), (bags, weight.shape[1]), len(rows)
    target = bag[:, None].expand(values.shape)
    peaks = values.new_zeros(shape).scatter_reduce(0, target, values, "amax", include_self=False)
    wins = (values == peaks.index_select(0, bag)) | values.isnan()
    entries = torch.where(wins, torch.arange(none, device=rows.device)[:, None], none)
    first = rows.new_full(shape, none).scatter_reduce(0, target, entries, "amin")
    values = torch.cat([values, values.new_zeros(1, shape[1])])
    return values.gather(0, first), torch.cat([rows, rows.new_zeros(1)])[first]


@exact("_embedding_bag_dense_backward")
def bag_dense_backward(
    grad: Tensor,
    indices: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    winners: Tensor,
    count: int,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    """Each row is the sum of its shares of the bags' gradients."""
    require(grad.dtype in FLOATS and grad.ndim == 2, "expected a 2-D floating-point gradient")
    index, bag, sizes = _flat(indices), _flat(offset2bag), _flat(bag_size)
    if mode == MAX:
        width, filled = grad.shape[1], sizes[: len(grad)] > 0
        positions = winners[filled].long() * width + torch.arange(width, device=grad.device)
        source = grad[filled].reshape(-1)
        base = zeros_along(source, 0, count * width)
        return sums.scatter_total(base, 0, positions.reshape(-1), source).view(count, width)
    members = _members(index, bag, len(grad), padding_idx)
    index, bag = index[members], bag[members]
    uses = _frequencies(index, count) if scale_grad_by_freq else None
    if mode == MEAN:
        shares = sizes[bag] if uses is None else sizes[bag] * uses[index]
        return scatter_quotients(count, index, grad, bag, shares)
    weights = None if per_sample_weights is None else per_sample_weights[members]
    base = zeros_along(grad, 0, count)
    return sums.scatter_total(base, 0, index, grad, rows=bag, weights=weights, divisor=uses)


@wide_formula
def _share(grad: Value, weight: Value, size: Value) -> Value:
    return grad * weight / size


@exact("_embedding_bag_backward")
def bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    winners: Tensor,
    count: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    """Each row is the sum of its shares of the bags' gradients; if sparse, one entry a share."""
    index = _flat(indices)
    bag = _bags_of(_flat(offsets), len(index))
    if not sparse:
        options = (count, scale_grad_by_freq, mode, per_sample_weights, padding_idx)
        return bag_dense_backward(grad, index, bag, bag_size, winners, *options)
    members = _members(index, bag, len(grad), padding_idx)
    weight = 1 if per_sample_weights is None else per_sample_weights[members, None]
    size = bag_size[bag[members], None] if mode == MEAN else 1
    shares = _share(grad[bag[members]], weight, size, dtype=grad.dtype)
    return torch.ops.aten.embedding_sparse_backward(
        shares, index[members], count, -1, scale_grad_by_freq
    )


@exact("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    mode: int,
    padding_idx: int = -1,
) -> Tensor:
    """The dot product of each entry's row with its bag's gradient."""
    require(mode == SUM, "per_sample_weights needs mode='sum'")
    require(grad.ndim == weight.ndim == 2 and grad.shape[1] == weight.shape[1], "unequal widths")
    index = _flat(indices)
    bag = _bags_of(_flat(offsets), len(index))
    members = index_along(index, 0)[_members(index, bag, len(grad), padding_idx)]
    result = grad.new_zeros(len(index))
    for part in members.split(max(2**20 // max(grad.shape[1], 1), 1)):  # bounds the rows copied
        rows = weight.index_select(0, index[part])
        result[part] = sums.dot(grad.index_select(0, bag[part]), rows, (1,))
    return result
