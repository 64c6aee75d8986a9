"""Resizing: each dimension has a table of weighted links from input to output positions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.declare import exact, formula, require
from samebits.ops.reductions.quotients import zeros_along
from samebits.ops.spatial import filters
from samebits.ops.spatial.caching import keep_small
from samebits.ops.spatial.layout import format_of, in_format
from samebits.ops.spatial.links import joined, summed
from samebits.ops.spatial.sliding import Slide, windows
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS, working_dtype
from samebits.primitives.elementwise import Formula, cast, wide_formula
from samebits.primitives.expression import Value, floor, maximum, minimum, nearest, row_sum, where

Sizes = Sequence[int]


class Filter(NamedTuple):
    """A weight as a function of distance, which is zero from `reach` on."""

    shape: Callable[[Value], Value]
    reach: int
    antialiased: bool


LINEAR = Filter(filters.triangle, 1, False)
CUBIC = Filter(lambda x: filters.cubic(x, -0.75), 2, False)
SMOOTH_LINEAR = Filter(filters.triangle, 1, True)
SMOOTH_CUBIC = Filter(lambda x: filters.cubic(x, -0.5), 2, True)
LANCZOS = Filter(filters.lanczos, 3, True)


class Table(NamedTuple):
    outputs: Tensor
    inputs: Tensor
    weights: Tensor  # whole numbers, or the shares if there are no totals
    totals: Tensor | None
    shares: Tensor  # weight / total


@Formula
def _taps(
    i: Value, tap: Value, step: Value, size: Value, *, kind: Filter, aligned: bool
) -> tuple[Value, Value]:
    """The input position and the weight of each tap of output i."""
    if kind.antialiased:
        centre, width = step * (i + 0.5), maximum(step, 1)
        position = maximum(floor(centre - kind.reach * width + 0.5), 0) + tap
        weight = where(position < size, kind.shape((position - centre + 0.5) / width), 0)
    else:
        source = step * i if aligned else step * (i + 0.5) - 0.5
        source = minimum(maximum(source, 0), size - 1) if kind is LINEAR else source
        position = floor(source) + (tap + (1 - kind.reach))
        weight = kind.shape(position - source)
    total = row_sum(weight)
    return minimum(maximum(position, 0), size - 1), where(total > 0, weight / total, 0)


_whole = wide_formula(filters.whole)
_share = wide_formula(lambda weight, total: weight / total)


@keep_small
def _table(
    kind: Filter,
    size: int,
    count: int,
    aligned: bool,
    scale: float | None,
    dtype: torch.dtype,
    device: torch.device,
) -> Table | None:
    """None if the dimension is left as it is."""
    if aligned:
        step = (size - 1) / (count - 1) if count > 1 else 0.0
    else:
        step = 1 / scale if scale and scale > 0 else size / count
    if size == count and (step == 1 or kind is not CUBIC):
        return None
    taps = 2 * kind.reach
    if kind.antialiased:
        taps = min(2 * math.ceil(kind.reach * max(step, 1)) + 1, size)
    i, tap = torch.arange(count, device=device)[:, None], torch.arange(taps, device=device)
    positions, weights = _taps.given(kind=kind, aligned=aligned)(
        i, tap, step, size, dtype=torch.float64, dim=1
    )
    weights = _whole(weights, filters.unit(dtype), dtype=dtype)
    totals = weights.long().sum(1)
    outputs, used = weights.nonzero().unbind(1)
    weights, inputs = weights[outputs, used], positions[outputs, used].long()
    shares = _share(weights, totals[outputs], dtype=dtype)
    if (totals == filters.unit(dtype)).all():
        return Table(outputs, inputs, shares, None, shares)
    return Table(outputs, inputs, weights, totals, shares)


def _check(shape: Sizes, counts: Sizes, dims: int) -> None:
    require(len(counts) == dims and len(shape) == dims + 2, f"expected {dims} spatial dimensions")
    require(min(*shape[1:], *counts) > 0, "only the batch may be empty")


def _check_gradient(grad: Tensor, shape: Sizes, counts: Sizes, dims: int) -> None:
    _check(shape, counts, dims)
    require(grad.dtype in FLOATS, "expected a floating-point gradient")
    require(grad.shape == (*shape[:2], *counts), "the gradient has the wrong shape")


def _scales(given: Sequence[float | None], dims: int) -> list[float | None]:
    return [*given, *[None] * (dims - len(given))]


def _by_passes(x: Tensor, passes: Sequence[Callable[[Tensor, int], Tensor]], *dims: int) -> Tensor:
    """Runs each pass along its dimension, on a view in the order of x's memory format."""
    layout = format_of(x)
    if not passes:
        return in_format(x.clone(), layout)
    shift = layout is not torch.contiguous_format
    x = x.movedim(1, -1) if shift else x
    for run, dim in zip(passes, dims, strict=True):
        x = run(x, dim - shift)
    return in_format(x.movedim(-1, 1) if shift else x, layout)


def _tables(
    kind: Filter, x: Tensor, sizes: Sizes, counts: Sizes, aligned: bool, scales: Sequence[Any]
) -> list[tuple[int, Table]]:
    """The dimensions that change, in order."""
    dtype = torch.float64 if x.dtype is torch.float64 else torch.float32
    tables = [
        _table(kind, size, count, aligned, scale, dtype, x.device)
        for size, count, scale in zip(sizes, counts, _scales(scales, len(sizes)), strict=True)
    ]
    return [(dim, table) for dim, table in enumerate(tables, 2) if table]


_to_byte = Formula(nearest)  # the cast saturates


def _resample(table: Table, count: int, dtype: torch.dtype, x: Tensor, dim: int) -> Tensor:
    return sums.scatter_total(
        zeros_along(x, dim, count),
        dim,
        table.outputs,
        x,
        rows=table.inputs,
        weights=table.weights,
        divisor=table.totals,
        dtype=dtype,
    )


def _pass_dtypes(dtype: torch.dtype, count: int) -> list[torch.dtype]:
    return [dtype if i == count - 1 else working_dtype(dtype) for i in range(count)]


def _declare_filter(name: str, dims: int, kind: Filter, definition: str) -> None:
    def resize(x: Tensor, counts: Sizes, aligned: bool, *scales: float | None) -> Any:
        require(x.dtype in FLOATS or (x.dtype, dims) == (torch.uint8, 2), "unsupported dtype")
        _check(x.shape, counts, dims)
        if x.dtype is torch.uint8:
            means = resize(cast(x, torch.float32), counts, aligned, *scales)
            return in_format(_to_byte(means, dtype=torch.uint8), format_of(x))
        tables = _tables(kind, x, x.shape[2:], counts, aligned, scales)[::-1]
        passes = [
            functools.partial(_resample, table, counts[dim - 2], dtype)
            for (dim, table), dtype in zip(tables, _pass_dtypes(x.dtype, len(tables)), strict=True)
        ]
        return _by_passes(x, passes, *[dim for dim, _ in tables])

    def backward(grad: Tensor, counts: Sizes, shape: Sizes, aligned: bool, *scales: Any) -> Any:
        """From the first dimension to the last, the exact sum of gradient * share, where a share
        is w / sum(w), rounded.
        """
        _check_gradient(grad, shape, counts, dims)
        tables = _tables(kind, grad, shape[2:], counts, aligned, scales)
        dtypes = _pass_dtypes(grad.dtype, len(tables))
        passes = [
            functools.partial(
                _resample, Table(t.inputs, t.outputs, t.shares, None, t.shares), shape[dim], dtype
            )
            for (dim, t), dtype in zip(tables, dtypes, strict=True)
        ]
        return _by_passes(grad, passes, *[dim for dim, _ in tables])

    resize.__doc__ = (
        f"From the last dimension to the first, the exact mean under {definition} weights, which "
        "are worked out in float64 and rounded to the working precision. Zeros give no terms."
        + " uint8 is the float32 result, rounded to even and clamped."
        * (dims == 2)
    )
    formula(name)(resize)
    formula(f"{name}_backward")(backward)


_declare_filter("upsample_linear1d", 1, LINEAR, "linear")
_declare_filter("upsample_bilinear2d", 2, LINEAR, "linear")
_declare_filter("upsample_trilinear3d", 3, LINEAR, "linear")
_declare_filter("upsample_bicubic2d", 2, CUBIC, "cubic (a = -3/4)")
_declare_filter("_upsample_bilinear2d_aa", 2, SMOOTH_LINEAR, "widened linear")
_declare_filter("_upsample_bicubic2d_aa", 2, SMOOTH_CUBIC, "widened cubic (a = -1/2)")
_declare_filter("_upsample_lanczos2d_aa", 2, LANCZOS, "widened three-lobed Lanczos")

_nearest_position = Formula(lambda i, offset, step: floor((i + offset) * step))


@keep_small
def _nearest(
    size: int, count: int, offset: float, scale: float | None, device: torch.device
) -> tuple[Tensor, bool]:
    """Each output's source, and whether every input is simply repeated as often as the others."""
    i = torch.arange(count, device=device)
    if size == count:
        return i, True
    step = 1 / scale if scale and scale > 0 else size / count
    # Beyond 2^23 positions, float32 cannot hold the coordinates.
    dtype = torch.float32 if max(size, count) <= 2**23 else torch.float64
    positions = _nearest_position(i, offset, step, dtype=dtype).long().clamp(max=size - 1)
    return positions, count % size == 0 and torch.equal(positions, i // (count // size))


def _declare_nearest(name: str, dims: int, offset: float) -> None:
    def sources(x: Tensor, sizes: Sizes, counts: Sizes, scales: Any) -> list[tuple[Tensor, bool]]:
        settings = zip(sizes, counts, _scales(scales, dims), strict=True)
        return [_nearest(size, count, offset, scale, x.device) for size, count, scale in settings]

    def resize(x: Tensor, counts: Sizes, *scales: float | None) -> Any:
        require(x.dtype in FLOATS or x.dtype is torch.uint8, "unsupported dtype")
        _check(x.shape, counts, dims)
        passes = [
            functools.partial(torch.index_select, index=positions)
            for positions, _ in sources(x, x.shape[2:], counts, scales)
        ]
        return _by_passes(x, passes[::-1], *range(dims + 1, 1, -1))

    def backward(grad: Tensor, counts: Sizes, shape: Sizes, *scales: float | None) -> Any:
        """The sum of the gradients of each element's copies."""
        _check_gradient(grad, shape, counts, dims)
        sizes = shape[2:]
        positions, repeats = zip(*sources(grad, sizes, counts, scales), strict=True)
        if all(repeats):
            tiles = [Slide(0, n, m // n, m // n, 1) for n, m in zip(sizes, counts, strict=True)]
            result = sums.total(windows(grad, tuple(tiles)), range(2, 2 + dims))
        else:
            result = summed(grad, dims, sizes, joined(positions, sizes))
        return in_format(result, format_of(grad))

    resize.__doc__ = (
        f"Output i copies input floor({'(i + 1/2)' if offset else 'i'} * step), worked out in "
        "float32 for every dtype, and in float64 beyond 2^23 positions."
    )
    formula(name)(resize)
    exact(f"{name}_backward")(backward)


for _dims in (1, 2, 3):
    _declare_nearest(f"upsample_nearest{_dims}d", _dims, 0)
    _declare_nearest(f"_upsample_nearest_exact{_dims}d", _dims, 0.5)
