"""Maxima over windows, their gradients and their inverse.

PyTorch's kernels visit a window in index order and move on only for a greater value or a NaN. That
is the contract's rule, with two exceptions, for which they are run again. Of several NaNs they keep
the last, so the mask of NaNs is pooled too. And with channels last, some give a wrong index for a
window that holds only the lowest value, so a contiguous copy is pooled.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import (
    Defer,
    DeferToCpu,
    exact,
    formula,
    require,
    require_all,
    untouched,
)
from samebits.ops.reductions.quotients import zeros_along
from samebits.ops.spatial.layout import empty, format_of, in_format
from samebits.ops.spatial.links import counting
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu.indices import extremes
from samebits.primitives.dtypes import FLOATS, working_dtype
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, trunc, where

aten = torch.ops.aten
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
Sizes = Sequence[int]


def _first_maxima_on_gpu(pool: Callable[..., Any], x: Tensor, dims: int, *options: Any) -> Any:
    """Takes both precautions at once, since to ask whether they are needed would be to wait."""
    layout, x = _format(x, dims), in_format(x, torch.contiguous_format)
    if not x.is_floating_point():
        return DeferToCpu(x, *options)
    with bypass():
        values, indices = pool(x, *options)
        first = pool(x.isnan().to(x.dtype), *options)[1]
        indices = torch.where(values > -math.inf, indices, first)
        return in_format(values, layout), in_format(indices, layout)


def _first_maxima(pool: Callable[..., Any], x: Tensor, dims: int, *options: Any) -> Any:
    if x.is_cuda:
        return _first_maxima_on_gpu(pool, x, dims, *options)
    with bypass():
        values, indices = pool(x, *options)
        if not values.numel():
            return values, indices
        is_float = values.is_floating_point()
        least, lowest = values.min(), -math.inf if is_float else torch.iinfo(x.dtype).min
        if not least > lowest and not x.is_contiguous():
            x = x.contiguous()
            indices.copy_(pool(x, *options)[1])
        if least.isnan():
            first_nan = pool(x.isnan().to(x.dtype), *options)[1]
            indices.copy_(torch.where(values.isnan(), first_nan, indices))
    return values, indices


def _format(x: Tensor, dims: int) -> torch.memory_format:
    return format_of(x) if x.ndim == dims + 2 else torch.contiguous_format


def _flat_positions(indices: Tensor, dims: int, area: int) -> Tensor:
    """Indices into each plane, as indices into all of them."""
    planes = math.prod(indices.shape[:-dims])
    starts = counting(planes, indices).view(*indices.shape[:-dims], *[1] * dims) * area
    return (indices + starts).reshape(-1)


def _require_within(indices: Tensor, area: int) -> None:
    if indices.numel() and indices.is_cpu:
        least, most = extremes(indices)
        require(least >= 0 and most < area, "an index is out of range")
    elif indices.numel():
        with bypass():
            low, high = indices.aminmax()
            require_all((low >= 0) & (high < area), "an index is out of range")


def _placed(grad: Tensor, x: Tensor, indices: Tensor, dims: int) -> Tensor | None:
    """The sums, if none has two terms other than zero: then no such term is overwritten."""
    source, totals = grad + 0.0, empty(x.shape, x, _format(x, dims))  # a sum of one -0 is +0
    with bypass():
        totals.zero_().flatten(-dims).scatter_(-1, indices.flatten(-dims), source.flatten(-dims))
        return totals if _nonzero_count(totals) == _nonzero_count(source) else None


def _nonzero_count(x: Tensor) -> int:
    """Of the bits, which PyTorch counts several times sooner than floats. There is no -0."""
    return int(x.view(_BITS[x.element_size()]).count_nonzero())


def _routed(grad: Tensor, x: Tensor, indices: Tensor, dims: int, *, apart: bool = False) -> Tensor:
    """`apart` is a hint that the windows do not overlap."""
    if grad.dtype not in FLOATS:
        raise NotImplementedError
    require(1 <= x.ndim - dims <= 2, f"expected {dims + 1} or {dims + 2} dimensions")
    require(grad.shape == indices.shape, "the gradient and the indices have different shapes")
    require(grad.shape[:-dims] == x.shape[:-dims], "the gradient has the wrong shape")
    require(grad.dtype is x.dtype and indices.dtype is torch.int64, "wrong dtype")
    area = math.prod(x.shape[-dims:])
    _require_within(indices, area)
    if apart and x.is_cpu and (placed := _placed(grad, x, indices, dims)) is not None:
        return placed
    source, targets = grad.reshape(-1), _flat_positions(indices, dims, area)
    totals = sums.scatter_total(zeros_along(source, 0, x.numel()), 0, targets, source)
    return in_format(totals.view(x.shape), _format(x, dims))


def _without_empty_windows(
    grad: Tensor, indices: Tensor, sizes: Sizes, *options: Sizes
) -> tuple[Tensor, Tensor]:
    """A dilated window can hold padding alone. Its index means nothing: drop its gradient."""
    dims = len(sizes)
    expanded = [list(values) * (dims // len(values)) for values in options]
    for dim, size, taps, step, before, gap in zip(range(-dims, 0), sizes, *expanded, strict=True):
        if gap > size:
            reached = counting(grad.shape[dim], grad)[:, None] * step - before
            reached = reached + counting(taps, grad) * gap
            is_real = ((reached >= 0) & (reached < size)).any(1).view(-1, *[1] * (-1 - dim))
            grad, indices = torch.where(is_real, grad, 0), torch.where(is_real, indices, 0)
    return grad, indices


@Formula
def _fractional_start(i: Value, sample: Value, room: Value, last: Value) -> Value:
    spacing = room / last
    start = trunc((i + sample) * spacing) - trunc(sample * spacing)
    return where(i == last, room, start)


def _fractional_positions(x: Tensor, kernel: Sizes, counts: Sizes, samples: Tensor) -> Tensor:
    """(N, C, *(count * taps)): the flat index of every element of every window, side by side."""
    dims, positions = len(kernel), samples.new_zeros((), dtype=torch.int64)
    for d, (size, taps, count) in enumerate(zip(x.shape[2:], kernel, counts, strict=True)):
        require(taps > 0 and count >= 0, "the kernel and the output size must be positive")
        require(count + taps - 1 <= size - (dims == 3), "the kernel is too large for the input")
        sample = samples[..., 1 - d if dims == 2 else d, None]
        starts = _fractional_start(
            counting(count, x), sample, size - taps, count - 1, dtype=working_dtype(x.dtype)
        )
        require(((starts >= 0) & (starts <= size - taps)).all(), "a sample is out of range")
        along = (starts.long()[..., None] + counting(taps, x)).flatten(-2)
        positions = positions[..., None] * size + along.view(*x.shape[:2], *[1] * d, count * taps)
    return positions


def _declare(dims: int) -> None:
    def stock(name: str) -> Any:
        return getattr(aten, name.format(dims)).default

    @untouched(f"max_pool{dims}d_with_indices")
    def pool(x: Tensor, *options: Any) -> Any:
        """The window's maximum. NaN wins, and ties go to the lowest index."""
        return _first_maxima(stock("max_pool{}d_with_indices"), x, dims, *options)

    @untouched(f"adaptive_max_pool{dims}d")
    def adaptive(x: Tensor, counts: Sizes) -> Any:
        """The window's maximum. NaN wins, and ties go to the lowest index."""
        return _first_maxima(stock("adaptive_max_pool{}d"), x, dims, counts)

    @formula(f"fractional_max_pool{dims}d")
    def fractional(x: Tensor, kernel: Sizes, counts: Sizes, samples: Tensor) -> Any:
        """As `max_pool`. Window i starts at trunc((i + u) * a) - trunc(u * a), for the sample u
        and a = (size - kernel) / (windows - 1); the last one ends with the input.
        """
        require(x.dtype in FLOATS and samples.dtype is x.dtype, "expected one floating-point dtype")
        require(1 <= x.ndim - dims <= 2 and len(kernel) == len(counts) == dims, "wrong dimensions")
        batch = x if x.ndim == dims + 2 else x[None]
        require(min(batch.shape[1:]) > 0, "only the batch may be empty")
        require(
            samples.shape[1:] == (batch.shape[1], dims) and len(samples) >= len(batch),
            "expected a sample for each plane and dimension",
        )
        samples = samples[: len(batch)]
        positions = _fractional_positions(batch, kernel, counts, samples)
        shape = (*x.shape[:-dims], *counts)
        if not positions.numel():
            return x.new_empty(shape), positions.new_empty(shape)
        tiles = batch.flatten(2).gather(2, positions.flatten(2)).view(positions.shape)
        values, chosen = pool(tiles, kernel)
        return values.view(shape), positions.flatten(2).gather(2, chosen.flatten(2)).view(shape)

    @exact(f"max_pool{dims}d_with_indices_backward")
    def pool_backward(
        grad: Tensor,
        x: Tensor,
        kernel: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
        indices: Tensor,
    ) -> Any:
        """The sum of the gradients of the windows that each element won."""
        options = (kernel, stride or kernel, padding, dilation)
        grad, indices = _without_empty_windows(grad, indices, x.shape[-dims:], *options)
        return _routed(grad, x, indices, dims, apart=min(stride or kernel) >= max(kernel))

    @exact(f"adaptive_max_pool{dims}d_backward", f"fractional_max_pool{dims}d_backward")
    def other_backward(grad: Tensor, x: Tensor, *options: Any) -> Any:
        """The sum of the gradients of the windows that each element won."""
        return _routed(grad, x, options[-1], dims)

    @untouched(f"max_unpool{dims}d")
    def unpool(
        x: Tensor, indices: Tensor, sizes: Sizes, stride: Sizes = (1, 1, 1), pad: Sizes = (0, 0, 0)
    ) -> Tensor:
        """Writes each value at its index, among zeros. At a repeated index the last one wins."""
        require(x.dtype in FLOATS and indices.dtype is torch.int64, "wrong dtype")
        require(1 <= x.ndim - dims <= 2 and x.shape == indices.shape, "wrong shape")
        require(min(x.shape[1:]) > 0, "only the batch may be empty")
        require(len(sizes) == dims and min(sizes) >= 0, f"expected {dims} output sizes")
        require(len(stride) == len(pad) == 3 and min(stride) > 0, "bad stride or padding")
        _require_within(indices, math.prod(sizes))
        result = x.new_zeros(*x.shape[:-dims], *sizes)
        result.view(-1).scatter_(0, _flat_positions(indices, dims, math.prod(sizes)), x.reshape(-1))
        return in_format(result, _format(x, dims) if dims == 2 else torch.contiguous_format)


_declare(2)
_declare(3)


@untouched("max_pool1d", on="autograd")
def max_pool1d(x: Tensor, *options: Any) -> Tensor | Defer:
    """The window's maximum. NaN wins, and ties go to the lowest index."""
    if x.dtype not in FLOATS:
        return Defer()
    return aten.max_pool1d_with_indices.default(x, *options)[0]


@untouched("max_pool1d")
def max_pool1d_without_graph(x: Tensor, *options: Any) -> Tensor:
    """The window's maximum. NaN wins, and ties go to the lowest index."""
    if x.dtype not in FLOATS or not x.is_cpu:
        raise NotImplementedError
    with bypass(), torch.no_grad():  # a kernel that finds no indices, and follows the same rule
        return aten.max_pool1d.default(x, *options)
