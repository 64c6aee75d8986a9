"""Sampling at the coordinates in a grid, and the grids of affine maps."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.define.derivatives import without_autocast
from samebits.ops.reductions.quotients import zeros_along
from samebits.ops.spatial import filters
from samebits.ops.spatial.links import counting
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu import geometry
from samebits.primitives.dtypes import FLOATS, working_dtype
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import (
    Value,
    floor,
    fmod,
    isnan,
    maximum,
    minimum,
    nearest,
    where,
)

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
_TAPS = {LINEAR: 2, NEAREST: 1, CUBIC: 4}
_FARTHEST = 2.0**50  # coordinates are clamped here, where their neighbours are still distinct
_VALUES_AT_ONCE = 2**20


class Mode(NamedTuple):
    interpolation: int
    padding: int
    aligned: bool


def _confined(x: Value, size: Value, mode: Mode) -> tuple[Value, Value | float]:
    """The coordinate after the padding rule, and its derivative."""
    if mode.padding == ZEROS:
        return x, 1
    slope: Value | float = 1
    if mode.padding == REFLECTION:
        low, span = (0.0, size - 1) if mode.aligned else (-0.5, size)
        rest = where(span > 0, fmod(abs(x - low), 2 * span), 0)
        slope = where((x < low) != (rest >= span), -1, 1)
        x = where(rest >= span, 2 * span - rest, rest) + low
    return minimum(maximum(x, 0), size - 1), where((x > 0) & (x < size - 1), slope, 0)


@Formula
def _coordinate(g: Value, rate: Value, size: Value) -> Value:
    g = minimum(maximum(where(isnan(g), -1, g), -_FARTHEST), _FARTHEST)
    return minimum(maximum(g * rate + (size - 1) * 0.5, -_FARTHEST), _FARTHEST)


@Formula
def _axis(
    x: Value, tap: Value, rate: Value, size: Value, *, mode: Mode, slopes: bool
) -> tuple[Value, ...]:
    """Each tap's position (-inf outside), its weight, and that weight's derivative by the grid."""
    if mode.interpolation == CUBIC:
        position = floor(x) + (tap - 1)
        weight, slope = filters.cubic(x - position, -0.75), filters.cubic_slope(x - position, -0.75)
        position = _confined(position, size, mode)[0]
    else:
        x, turn = _confined(x, size, mode)
        if mode.interpolation == NEAREST:
            position, weight, slope = nearest(x) + tap, tap + 1, tap * 0
        else:
            position = floor(x) + tap
            weight, slope = filters.triangle(x - position), (2 * tap - 1) * turn
    position = where((position >= 0) & (position < size), position, -math.inf)
    return (position, weight, slope * rate) if slopes else (position, weight)


def _product(*factors: Value) -> Value:
    return functools.reduce(Value.__mul__, factors)


@wide_formula
def _flat_position(weight: Value, outside: Value, *positions_and_strides: Value) -> Value:
    pairs = zip(positions_and_strides[::2], positions_and_strides[1::2], strict=True)
    position = functools.reduce(Value.__add__, [position * stride for position, stride in pairs])
    return where((position >= 0) & (weight != 0), position, outside)


_whole_product = wide_formula(lambda one, *factors: filters.whole(_product(*factors), one))
_rounded_product = wide_formula(_product)


class Taps:
    """The neighbours of the points (N, points, dims), as tensors (N, taps, points)."""

    def __init__(self, x: Tensor, points: Tensor, mode: Mode, *, slopes: bool = False) -> None:
        self._sizes, self._dtype = x.shape[2:], working_dtype(x.dtype)
        dims, count = len(self._sizes), _TAPS[mode.interpolation]
        kernel, self._axes = _axis.given(mode=mode, slopes=slopes), []
        for d, size in enumerate(self._sizes):
            g = points[..., dims - 1 - d].view(len(points), *[1] * dims, points.shape[1])
            tap = counting(count, x).view(count, *[1] * (dims - d))
            rate = (size - mode.aligned) * 0.5
            coordinate = _coordinate(g, rate, size, dtype=torch.float64)
            self._axes.append(kernel(coordinate, tap, rate, size, dtype=torch.float64))
        self._shape = (len(points), *[count] * dims, points.shape[1])

    def _run(self, kernel: Formula, dtype: torch.dtype, *operands: Tensor | float) -> Tensor:
        out = self._axes[0][0].new_empty(self._shape, dtype=dtype)
        return kernel(*operands, dtype=dtype, out=out).flatten(1, -2)

    def weights(self) -> Tensor:
        """As whole numbers."""
        factors = [axis[1] for axis in self._axes]
        return self._run(_whole_product, self._dtype, filters.unit(self._dtype), *factors)

    def factors(self, differentiated: int | None = None) -> Tensor:
        """The weights, or their derivatives along one dimension."""
        factors = [axis[1 + (d == differentiated)] for d, axis in enumerate(self._axes)]
        return self._run(_rounded_product, self._dtype, *factors)

    def positions(self, weights: Tensor) -> Tensor:
        """Flat positions. A tap outside, or without weight, has the one past the last."""
        operands: list[Tensor | float] = [weights.view(self._shape), math.prod(self._sizes)]
        for d, axis in enumerate(self._axes):
            operands += [axis[0], math.prod(self._sizes[d + 1 :])]
        return self._run(_flat_position, torch.float64, *operands).long()


def _check(x: Tensor, grid: Tensor, dims: int, mode: Mode) -> None:
    require(x.dtype in FLOATS and grid.dtype is x.dtype, "expected one floating-point dtype")
    require(x.ndim == grid.ndim == dims + 2, f"expected {dims + 2} dimensions")
    require(len(x) == len(grid) and grid.shape[-1] == dims, "the grid has the wrong shape")
    require(min(x.shape[2:]) > 0, "a spatial dimension is empty")
    require(mode.interpolation in range(3 if dims == 2 else 2), "unknown interpolation mode")
    require(mode.padding in range(3), "unknown padding mode")


def _parts(x: Tensor, points: Tensor, mode: Mode) -> Iterator[slice]:
    """Runs of points whose gathered neighbours take little memory."""
    per_point = len(x) * (x.shape[1] + 4) * _TAPS[mode.interpolation] ** (x.ndim - 2)
    step = max(_VALUES_AT_ONCE // per_point, 16)
    return (slice(start, start + step) for start in range(0, points.shape[1], step))


def _with_zero(x: Tensor) -> Tensor:
    """(N, C, positions + 1), where taps that contribute no term read the last position."""
    return torch.cat([x.flatten(2), x.new_zeros(*x.shape[:2], 1)], 2)


def _gathered(planes: Tensor, positions: Tensor) -> Tensor:
    """(N, C, taps, points)."""
    index = positions.flatten(1)[:, None].expand(-1, planes.shape[1], -1)
    return planes.gather(2, index).unflatten(2, positions.shape[1:])


def _sample(x: Tensor, grid: Tensor, mode: Mode) -> Tensor:
    shape, points = (*x.shape[:2], *grid.shape[1:-1]), grid.flatten(1, -2)
    if 0 in shape:
        return x.new_empty(shape)
    if geometry.has_kernels(x) and (found := geometry.sample(x, points, mode)) is not None:
        return found.view(shape)
    result = x.new_empty(shape)
    planes, flat = _with_zero(x), result.flatten(2)
    for part in _parts(x, points, mode):
        taps = Taps(x, points[:, part], mode)
        weights = taps.weights()
        values = _gathered(planes, taps.positions(weights))
        if mode.interpolation == NEAREST:
            flat[..., part] = values[:, :, 0]
        else:
            totals = sums.total(weights, (1,), keepdim=True, dtype=torch.float64).long()
            sums.dot(values, weights[:, None], (2,), divisor=totals, out=flat[..., part])
    return result


def _input_gradient(grad: Tensor, x: Tensor, points: Tensor, mode: Mode) -> Tensor:
    area, count = math.prod(x.shape[2:]), points.shape[1]
    entries = count * _TAPS[mode.interpolation] ** (x.ndim - 2)
    if geometry.has_kernels(x) and 2 * entries >= area:  # it keeps a long sum for every position
        found = geometry.sample_gradient(grad, x, points, mode, of_points=False)
        if found is not None:
            return found
    result, step = x.new_empty(x.shape), max(_VALUES_AT_ONCE // (entries + area), 1)
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        taps = Taps(x, points[part], mode)
        weights = taps.factors()
        positions, batch = taps.positions(weights), len(weights)
        with bypass():  # integers and copies
            sample = counting(batch, x)[:, None, None]
            used = (positions < area).view(-1).nonzero()[:, 0]
            rows = (counting(count, x) + sample * count).expand(positions.shape)
            targets, rows, weights = (
                t.reshape(-1).index_select(0, used)
                for t in (positions + sample * area, rows, weights)
            )
            source = grad[part].transpose(1, 2).contiguous().flatten(0, 1)
        base = zeros_along(source, 0, batch * area)
        totals = sums.scatter_total(base, 0, targets, source, rows=rows, weights=weights)
        result.flatten(2)[part] = totals.view(batch, area, -1).transpose(1, 2)
    return result


def _grid_gradient(grad: Tensor, x: Tensor, points: Tensor, mode: Mode) -> Tensor:
    if mode.interpolation == NEAREST:
        return x.new_zeros(points.shape)
    if geometry.has_kernels(x):
        found = geometry.sample_gradient(grad, x, points, mode, of_points=True)
        if found is not None:
            return found
    result, planes, dims = x.new_empty(points.shape), _with_zero(x), x.ndim - 2
    for part in _parts(x, points, mode):
        taps = Taps(x, points[:, part], mode, slopes=True)
        for d in range(dims):
            factors = taps.factors(d)
            values = _gathered(planes, taps.positions(factors))
            slopes = sums.dot(values, factors[:, None], (2,), dtype=factors.dtype)
            sums.dot(grad[..., part], slopes, (1,), out=result[:, part, dims - 1 - d])
    return result


def _declare(dims: int) -> None:
    @formula(f"grid_sampler_{dims}d")
    def sample(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
        """The exact weighted mean of a point's neighbours. Coordinates and weights are worked out
        in float64, and weights rounded to the working precision. Zero weights give no terms, and
        a NaN in the grid is read as -1.
        """
        _check(x, grid, dims, Mode(*options))
        return _sample(x, grid, Mode(*options))

    @formula(f"grid_sampler_{dims}d_backward")
    def backward(grad: Tensor, x: Tensor, grid: Tensor, *options: Any) -> Any:
        """For the input, the exact sum of gradient * weight. For the grid, the exact sum over
        channels of gradient * slope, where a slope is an exact sum over the neighbours, rounded.
        """
        mode, wants_input = Mode(*options[:3]), options[3][0]
        _check(x, grid, dims, mode)
        require(grad.shape == (*x.shape[:2], *grid.shape[1:-1]), "the gradient has the wrong shape")
        require(grad.dtype is x.dtype, "the gradient has the wrong dtype")
        if not grad.numel():
            return x.new_zeros(x.shape) if wants_input else None, grid.new_zeros(grid.shape)
        arguments = (grad.flatten(2), x, grid.flatten(1, -2), mode)
        of_input = _input_gradient(*arguments) if wants_input else None
        return of_input, _grid_gradient(*arguments).view(grid.shape) if options[3][1] else None


_declare(2)
_declare(3)


@formula("grid_sampler", on="autograd")
def grid_sampler(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    """`grid_sampler_2d` or `grid_sampler_3d`, on every device."""
    sampler = torch.grid_sampler_2d if x.ndim == 4 else torch.grid_sampler_3d
    return sampler(x, grid, *options)


def _base_grid(
    size: Sequence[int], aligned: bool, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """(points, dims + 1): the output's coordinates, last dimension first, and 1."""
    require(len(size) in (4, 5), "expected the size of a 4-D or 5-D output")
    sizes = size[2:]
    base = torch.ones(*sizes, len(sizes) + 1, dtype=dtype, device=device)
    for d, n in enumerate(reversed(sizes)):
        steps = torch.arange(1 - n, n + 1, 2, device=device)
        base[..., d] = (steps.to(dtype) / max(n - aligned, 1)).view(n, *[1] * d)
    return base.flatten(0, -2)


@formula("affine_grid_generator")
def affine_grid(theta: Tensor, size: Sequence[int], aligned: bool) -> Any:
    """The exact product of theta with (x, y, 1), where position i of n lies at (2i + 1 - n) / n, or
    over n - 1 with `align_corners`, rounded to the working precision.
    """
    dims = len(size) - 2
    require(theta.dtype in FLOATS, "expected a floating-point theta")
    require(theta.shape == (size[0], dims, dims + 1), "theta has the wrong shape")
    base = _base_grid(size, aligned, working_dtype(theta.dtype), theta.device)
    grid = sums.matmul(base, theta.mT, dtype=theta.dtype)
    return grid.view(size[0], *size[2:], dims)


@formula("affine_grid_generator_backward", on="autograd")
def affine_grid_backward(grad: Tensor, size: Sequence[int], aligned: bool) -> Tensor:
    """The exact product of the gradient with the same coordinates, in the working precision."""
    require(grad.shape == (size[0], *size[2:], len(size) - 2), "the gradient has the wrong shape")
    dtype = working_dtype(grad.dtype)
    base = _base_grid(size, aligned, dtype, grad.device).expand(size[0], -1, -1)
    with without_autocast(grad):
        return torch.bmm(grad.flatten(1, -2).mT.to(dtype), base).to(grad.dtype)
