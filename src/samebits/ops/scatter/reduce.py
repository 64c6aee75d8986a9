"""Reductions over the values that are sent to each position, or that lie in each segment."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import along, index_along, wrap_dim
from samebits.ops.define.declare import Defer, formula, require, require_safe
from samebits.ops.elementwise.casts import fill_value
from samebits.ops.reductions.extrema import has_negative_zero
from samebits.ops.reductions.running_products import widened
from samebits.ops.scatter.accumulate import add_slices, combined, scatter_add
from samebits.ops.scatter.indices import Writes, by_elements, by_slices, require_writable
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import HALVES, is_integral

_IDENTITIES = {"sum": 0.0, "mean": 0.0, "prod": 1.0, "amax": -math.inf, "amin": math.inf}
_ALIASES = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


def _spread(index: Tensor, dim: int, source: Tensor) -> Tensor:
    return along(index, dim, source.ndim).expand_as(source)


def _multiply(base: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    result, factors = widened(base).clone(memory_format=torch.contiguous_format), widened(source)
    if base.is_cpu and not base.is_complex():
        with bypass():  # one thread multiplies into each position, in the order of the index
            result.scatter_reduce_(dim, _spread(index, dim, source), factors, "prod")
        return result.to(base.dtype)
    positions, order = index.sort()
    turns = index_along(positions, 0) - torch.searchsorted(positions, positions)
    for entries in order[turns.argsort()].split(turns.bincount().tolist()):
        product = result.index_select(dim, index[entries]) * factors.index_select(dim, entries)
        result.index_copy_(dim, index[entries], product)
    return result.to(base.dtype)


def _extreme(base: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str) -> Tensor:
    """PyTorch's kernels are right in any order but for the sign of a zero."""
    require(not base.is_complex(), "complex numbers have no order")
    if base.is_cuda and base.dtype in HALVES:  # PyTorch may leave these to the hardware's maximum
        return _extreme(base.float(), dim, index, source.float(), reduce).to(base.dtype)
    with bypass():
        spread = _spread(index, dim, source)
        result = base.scatter_reduce(dim, spread, source, reduce)
        if base.is_cpu and (result.all() or not any(map(has_negative_zero, (source, base)))):
            return result
        last = len(index) - 1
        zeros = torch.where(source == 0, index_along(source, dim), last)
        first = zeros.new_full(base.shape, last).scatter_reduce_(dim, spread, zeros, "amin")
        first_zero = torch.where(base == 0, base, source.gather(dim, first))
        return torch.where(result == 0, first_zero, result).contiguous()


def reduce_slices(
    base: Tensor, dim: int, index: Tensor, source: Tensor, *, reduce: str, include_self: bool = True
) -> Tensor:
    if not source.numel():
        return base.clone(memory_format=torch.contiguous_format)
    if reduce == "mean" or not include_self:
        counts = index.bincount(minlength=base.shape[dim])
    if not include_self:
        base = base.masked_fill(along(counts > 0, dim, base.ndim), _IDENTITIES[reduce])
    if reduce == "sum":
        return add_slices(base, dim, index, source)
    if reduce == "mean":
        return add_slices(base, dim, index, source, divisor=counts + int(include_self))
    if reduce == "prod":
        return _multiply(base, dim, index, source)
    return _extreme(base, dim, index, source, reduce)


def _reduced(x: Tensor, writes: Writes, reduce: str, include_self: bool, out: Tensor | None) -> Any:
    reduce = _ALIASES.get(reduce, reduce)
    require(reduce in _IDENTITIES, f"unknown reduction {reduce!r}")
    if is_integral(x.dtype):
        return Defer()
    combine = functools.partial(reduce_slices, reduce=reduce, include_self=include_self)
    return combined(x, writes, combine, out)


@formula("scatter_reduce.two")
def scatter_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Any:
    """Sums and means are exact. Products go in index order in float64. Of tied extremes the first
    is kept, and self comes first.
    """
    require(reduce not in ("add", "multiply"), f"unknown reduction {reduce!r}")
    if reduce == "sum" and include_self:
        return scatter_add(x, dim, index, source, out=out)
    require_writable(out, index, source)
    return _reduced(x, by_elements(x, dim, index, source), reduce, include_self, out)


@formula("index_reduce")
def index_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Any:
    """As `scatter_reduce`."""
    require(reduce in ("prod", "mean", "amax", "amin"), f"unknown reduction {reduce!r}")
    require_writable(out, index, source)
    return _reduced(x, by_slices(x, dim, index, source), reduce, include_self, out)


@formula("scatter.reduce", "scatter.value_reduce")
def scatter_combining(
    x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str, out: Tensor | None = None
) -> Any:
    """As `scatter_reduce`. A scalar is first rounded to the tensor's dtype."""
    require(reduce in ("add", "multiply"), "reduce must be either add or multiply")
    if not isinstance(source, Tensor):
        source = x.new_full((), source).expand(index.shape)
    require_writable(out, index, source)
    return _reduced(x, by_elements(x, dim, index, source), reduce, True, out)


def _segments(
    data: Tensor, axis: int, lengths: Tensor | None, offsets: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The segments' lengths, and the segment and the row of each of their members.

    Rows count through the dimensions of `data` up to the axis.
    """
    bounds = lengths if offsets is None else offsets
    if bounds is None:
        raise RuntimeError("either lengths or offsets must be defined")
    require(not is_integral(data.dtype) and not data.is_complex(), "expected floating-point data")
    require(bounds.dtype in (torch.int64, torch.int32), "expected int32 or int64 segment bounds")
    require(bounds.ndim == axis + 1, "the axis must be the last dimension of the segment bounds")
    require(bounds.shape[:-1] == data.shape[:axis], "the segment bounds do not fit the data")
    bounds, size = bounds.long(), data.shape[axis]
    ends, lengths = (
        (bounds.cumsum(-1), bounds) if offsets is None else (bounds[..., 1:], bounds.diff())
    )
    starts = ends - lengths
    inside = (lengths >= 0) & (starts >= 0) & (ends <= size)
    require_safe(inside.all(), "a segment has a negative length, or reaches outside the data")
    outer = torch.arange(math.prod(data.shape[:axis]), device=data.device)
    starts, flat = (starts + size * outer.view(*data.shape[:axis], 1)).flatten(), lengths.flatten()
    segment = torch.repeat_interleave(flat)
    return lengths, segment, index_along(segment, 0) + (starts - flat.cumsum(0) + flat)[segment]


@formula("segment_reduce")
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """As `scatter_reduce` onto `initial`; a mean divides by the segment's length."""
    reduce, axis = _ALIASES.get(reduce, reduce), wrap_dim(axis, data.ndim)
    require(reduce in _IDENTITIES and indices is None, "unknown reduction, or indices given")
    lengths, segment, rows = _segments(data, axis, lengths, offsets)
    if offsets is None and not unsafe:
        require((lengths.sum(-1) == data.shape[axis]).all(), "the lengths must sum to the size")
    start = _IDENTITIES[reduce] if initial is None else fill_value(initial, data.dtype)
    inner, members = data.shape[axis + 1 :], data.flatten(0, axis)
    base = data.new_full((lengths.numel(), *inner), start)
    if reduce == "mean":
        result = add_slices(base, 0, segment, members, rows=rows, divisor=lengths.flatten())
        if initial is None:
            result[lengths.flatten() == 0] = math.nan
    else:
        result = reduce_slices(base, 0, segment, members.index_select(0, rows), reduce=reduce)
    return result.view(*lengths.shape, *inner)


@formula("_segment_reduce_backward")
def segment_reduce_backward(
    grad: Tensor,
    output: Tensor,
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    initial: float | None = None,
) -> Tensor:
    """In float64. Tied extremes share the gradient; a factor gets it times the other factors."""
    reduce, axis = _ALIASES.get(reduce, reduce), wrap_dim(axis, data.ndim)
    lengths, segment, rows = _segments(data, axis, lengths, offsets)
    grad, flat = grad.flatten(0, axis).double(), data.flatten(0, axis)
    shares, members = grad[segment], flat[rows]

    def count(flags: Tensor) -> Tensor:
        return add_slices(torch.zeros_like(grad), 0, segment, flags.double())[segment]

    if reduce == "mean":
        shares = shares / along(lengths.flatten()[segment], 0, shares.ndim)
    elif reduce == "prod":
        is_zero = members == 0
        factors = members.double().masked_fill(is_zero, 1)
        start = torch.full_like(grad, 1 if initial is None else fill_value(initial, data.dtype))
        others = reduce_slices(start, 0, segment, factors, reduce="prod")[segment] / factors
        shares = torch.where(count(is_zero) > is_zero, 0, shares * others)
    elif reduce != "sum":
        chosen = members.isnan() | (members == output.flatten(0, axis)[segment])
        shares = torch.where(chosen, shares / count(chosen), 0)
    return flat.new_zeros(flat.shape).index_copy_(0, rows, shares.to(data.dtype)).view(data.shape)
