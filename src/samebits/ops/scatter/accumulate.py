"""Writes that add to a value: each position gets its exact total, rounded once."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import by_parts, wrap_dim
from samebits.ops.define.declare import Defer, between_devices, exact, require
from samebits.ops.scatter.indices import (
    MASK_DTYPES,
    Indices,
    Writes,
    are_few_and_distinct,
    by_elements,
    by_offsets,
    by_slices,
    by_subscripts,
    in_range,
    require_writable,
    scatter_operands,
    slice_operands,
)
from samebits.ops.scatter.overwrite import agreeing_source, last_writers, may_overlap
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, is_integral, scalar

aten = torch.ops.aten

between_devices("_index_put_impl")

Combine = Callable[[Tensor, int, Tensor, Tensor], Tensor]
"""Gives a new base from a base, a dimension, a vector of positions and a source."""


def add_slices(base: Tensor, dim: int, index: Tensor, source: Tensor, **options: Any) -> Tensor:
    """`sums.scatter_total`, for complex tensors too; `dim` is not negative."""
    return by_parts(lambda b, s: sums.scatter_total(b, dim, index, s, **options), base, source)


def update(writes: Writes, combine: Combine) -> None:
    """Writes the target. Where few of its positions are named, only those are read."""
    target, dim, _, index, source = writes
    if target.numel() < 1 << 16 or math.prod(writes.sizes) < 8 * len(index):
        target.copy_(combine(writes.base(), dim, index, source).view(target.shape))
        return
    with bypass():
        if index.is_cuda:  # counting the distinct positions would wait, so each write gets a copy
            named, last = index, last_writers(index, math.prod(writes.sizes))
            index = torch.zeros_like(index) if last is None else last
        else:
            named, index = index.unique(return_inverse=True)
        subscripts = writes.subscripts(named)
        base = aten.index(target, subscripts)
    result = combine(base, dim, index, source)
    if index.is_cuda:
        result = result.index_select(dim, index)
    with bypass():
        aten.index_put_(target, subscripts, result)


def combined(x: Tensor, writes: Writes, combine: Combine, out: Tensor | None) -> Tensor:
    """The result of an op whose writes have the shape of x. It works in place if `out` is x."""
    if out is x:
        update(writes, combine)
        return x
    return combine(writes.base(), writes.dim, writes.positions, writes.source).view(x.shape)


def _added_in_place(
    target: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1.0
) -> bool:
    """`sums.add_at`, which checks the indices, if the target suits it."""
    if target.dtype not in FLOATS:
        return False
    if not target.is_contiguous() and may_overlap(target.shape, target.stride()):
        return False
    if index.dtype is not torch.int64:
        index = in_range(index, target.shape[dim])
    return sums.add_at(target, dim, index, source, alpha=alpha)


def _accumulate(writes: Writes) -> None:
    """`update` with sums."""
    is_view = writes.span == 1 or writes.target.is_contiguous()
    if not (
        is_view and _added_in_place(writes.base(), writes.dim, writes.positions, writes.source)
    ):
        update(writes, add_slices)


@exact("index_add")
def index_add(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: Any = 1,
    out: Tensor | None = None,
) -> Any:
    """x + alpha * the sum of the slices sent to each position. A complex alpha multiplies first."""
    require(source.ndim == x.ndim, "self and source differ in dimensions")
    if is_integral(x.dtype):
        by_slices(x, dim, index, source)
        return Defer()
    require_writable(out, index, source)
    if isinstance(alpha, complex):
        require(x.is_complex() or not alpha.imag, "a complex alpha needs complex tensors")
        if alpha.imag:
            require(source.dtype is x.dtype, "self and source must have the same dtype")
            source, alpha = source * alpha, 1
    factor = scalar(alpha.real, x.dtype.to_real())
    if out is x and _added_in_place(*slice_operands(x, dim, index, source), factor):
        return x
    writes = by_slices(x, dim, index, source)
    return combined(x, writes, lambda *parts: add_slices(*parts, alpha=factor), out)


@exact("scatter_add")
def scatter_add(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Any:
    """x + the sum of the values sent to each position."""
    if is_integral(x.dtype):
        by_elements(x, dim, index, source)
        return Defer()
    require_writable(out, index, source)
    if x.is_cpu and index.numel():  # no flat position is worked out for each element
        result = x if out is x else x.clone(memory_format=torch.contiguous_format)
        if _added_in_place(*scatter_operands(result, dim, index, source)):
            return result
    return combined(x, by_elements(x, dim, index, source), add_slices, out)


@exact("_index_put_impl_")
def index_put_(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Any:
    """x + the sum of the values sent to each position; without `accumulate`, the last value."""
    given = [index for index in indices if index is not None]
    if not x.numel():
        return Defer()
    is_mask = len(given) == 1 and given[0].dtype in MASK_DTYPES
    if not accumulate and (is_mask or are_few_and_distinct(x, indices)):
        return Defer()
    writes = by_subscripts(x, indices, values)
    if accumulate:
        if is_integral(x.dtype):
            return Defer()
        require_writable(x, values, *given)
        _accumulate(writes)
        return x
    agreeing = agreeing_source(writes)
    if agreeing is None:
        return Defer()
    require_writable(x, values, *given)
    with bypass():
        aten.index_put_(writes.target, writes.subscripts(writes.positions), agreeing)
    return x


@exact("put_")
def put_(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Any:
    """x + the sum of the values sent to each position; without `accumulate`, the last value."""
    writes = by_offsets(x, index, source)
    require_writable(x, index, source)
    if accumulate:
        if is_integral(x.dtype):
            return Defer()
        _accumulate(writes)
        return x
    agreeing = agreeing_source(writes)
    return Defer() if agreeing is None else Defer(x, index, agreeing, False)


exact.composed(
    """index_put _index_put_impl _unsafe_index_put put _unsafe_masked_index_put_accumulate""",
    "x + the sum of the values sent to each position; without `accumulate`, the last value.",
)
exact.composed("_unsafe_masked_index", "Reads by index, and fills with a value rounded once.")


@exact("unfold_backward")
def unfold_backward(grad: Tensor, shape: list[int], dim: int, size: int, step: int) -> Any:
    """The sum over the windows that hold each element."""
    require(step > 0, "the step must be positive")
    if is_integral(grad.dtype):
        return Defer()
    if not shape:
        return grad.sum()
    dim = wrap_dim(dim, len(shape))
    with bypass():
        positions = torch.arange(shape[dim], device=grad.device).unfold(0, size, step).flatten()
    windows = grad.movedim(-1, dim + 1).flatten(dim, dim + 1)
    return add_slices(grad.new_zeros(()).expand(shape), dim, positions, windows)
