"""Distances between all pairs of points: norms of differences, so that nothing cancels.

Euclidean distances of narrow floats are first estimated in float64, by a kernel of the CPU's or
from a matrix product, with a bound on the error. Only the few that this leaves undecided are
computed as they are defined.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, formula, require
from samebits.ops.reductions.norms import p_norm
from samebits.primitives import sums
from samebits.primitives.backend import for_widening
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu import geometry
from samebits.primitives.dtypes import FLOATS, scalar, working_dtype
from samebits.primitives.elementwise import Formula, cast, wide_formula
from samebits.primitives.expression import (
    Value,
    copysign,
    maximum,
    minimum,
    narrow,
    power,
    sqrt,
    where,
)

aten = torch.ops.aten

_BLOCK = 1 << 20  # elements of a temporary
_WORTH_ESTIMATING = 1 << 15  # differences
_WIDEST = 128  # with more coordinates, a matrix product is faster than taking each difference
_FOUR_U = float.fromhex("0x1p-51")  # u = 2^-53 is the relative error of a float64 operation

_subtract = Formula(lambda x, y: x - y)


def _blocks(x: Tensor, cost: int) -> Iterator[tuple[slice, slice]]:
    """Batches and points of x, of which each needs `cost` elements of a temporary."""
    batches, points = x.shape[:2]
    step = max(_BLOCK // max(cost, 1), 1)
    together = max(step // max(points, 1), 1)
    for b in range(0, batches, together):
        for i in range(0, points, step):
            yield slice(b, b + together), slice(i, i + step)


def _positions(undecided: Tensor, cost: int) -> Iterator[tuple[Tensor, ...]]:
    for part in undecided.nonzero().split(max(_BLOCK // cost, 1)):
        yield part.unbind(1)


def _is_worth_estimating(x: Tensor, y: Tensor, p: float) -> bool:
    return p == 2 and x.dtype is not torch.float64 and x.numel() * y.shape[1] > _WORTH_ESTIMATING


def _estimating(x: Tensor) -> contextlib.AbstractContextManager[object]:
    """The bounds allow any IEEE float64 sums, such as the CPU's own. cuBLAS may emulate them."""
    return bypass() if x.is_cpu else contextlib.nullcontext()


def _differences(x: Tensor, y: Tensor, p: float) -> Tensor:
    return _subtract(x, y, dtype=torch.float64 if p == 2 else working_dtype(x.dtype))


@wide_formula
def _decide_distance(xx: Value, yy: Value, xy: Value, depth: Value) -> tuple[Value, Value]:
    """The distance, and whether that is undecided, from float64 sums of m = depth - 8 products.

    Let S = xx + yy, which bounds 2 * sum(|x * y|) and half the squared distance. The products are
    exact, and adding them in any order costs at most m * u * 2S. Forming the square costs 3u * S,
    and moving it by the radius 2u * S. The defined differences are rounded and so is the root, each
    of which is worth 4u * S. That is (2m + 13) * u * S; the radius is more than twice as much,
    which covers the higher orders and the rounding of the radius itself.
    """
    size = xx + yy
    square, radius = size - 2 * xy, size * depth * _FOUR_U
    lower, upper = narrow(sqrt(maximum(square - radius, 0))), narrow(sqrt(square + radius))
    return lower, lower != upper


def _distances(x: Tensor, y: Tensor) -> Tensor:
    return sums.norm(_differences(x, y, 2), [1], 2, dtype=x.dtype)


def _settle_distances(x: Tensor, y: Tensor, result: Tensor, undecided: Tensor) -> None:
    for n, i, j in _positions(undecided, x.shape[2]):
        result[n, i, j] = _distances(x[n, i], y[n, j])


def _has_kernels(x: Tensor, y: Tensor, p: float, **options: bool) -> bool:
    return p == 2 and geometry.has_kernels(x, **options) and y.numel() > 0


def _euclidean(x: Tensor, y: Tensor, result: Tensor) -> None:
    wide_x, wide_y = cast(x, torch.float64), cast(y, torch.float64)
    xx, yy = (sums.dot(v, v, [2], keepdim=True, dtype=torch.float64) for v in (x, y))
    width, dtypes = x.shape[2], (x.dtype, torch.bool)
    for b, i in _blocks(x, min(y.shape[1], _BLOCK // 16)):  # a product needs some rows to be fast
        with _estimating(x):
            xy = wide_x[b, i].bmm(wide_y[b].mT)
        block, undecided = _decide_distance(xx[b, i], yy[b].mT, xy, width + 8, dtype=dtypes)
        _settle_distances(x[b, i], y[b], block, undecided)
        result[b, i] = block


def _batched(batch: torch.Size, *tensors: Tensor) -> list[Tensor]:
    count = math.prod(batch)
    return [x.expand(*batch, *x.shape[-2:]).reshape(count, *x.shape[-2:]) for x in tensors]


def _batch_of(x: Tensor, y: Tensor, p: float) -> torch.Size:
    require(x.ndim >= 2 and y.ndim >= 2, "cdist only supports tensors of at least 2 dimensions")
    require(x.dtype in FLOATS and y.dtype is x.dtype, "expected one floating-point dtype")
    require(x.shape[-1] == y.shape[-1], "X1 and X2 must have the same number of columns")
    require(p >= 0, "expected a non-negative p")
    return torch.broadcast_tensors(x[..., :0, :0], y[..., :0, :0])[0].shape[:-2]


@formula("_cdist_forward", "_euclidean_dist")
def cdist(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    """`linalg_vector_norm` of the differences, which are taken in float64 if p is 2."""
    require(compute_mode in (None, 0, 1, 2), "possible modes: 0, 1, 2")
    batch = _batch_of(x, y, p)
    x, y = _batched(batch, x, y)
    if _has_kernels(x, y, p, or_float64=True) and (x.shape[2] <= _WIDEST or x.element_size() == 8):
        result, any_undecided = geometry.distances(x, y)
        if any_undecided:
            _settle_distances(x, y, result, result.isnan())
        return result.view(*batch, *result.shape[1:])
    result = x.new_zeros(len(x), x.shape[1], y.shape[1])
    if _is_worth_estimating(x, y, p):
        _euclidean(x, y, result)
    elif y.numel():
        for b, i in _blocks(x, y[0].numel()):
            result[b, i] = p_norm(
                _differences(x[b, i, None], y[b, None], p), p, [3], False, x.dtype
            )
    return result.view(*batch, *result.shape[1:])


@formula("cdist", "_euclidean_dist", on="autograd")
def cdist_by_one_route(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Any:
    """`linalg_vector_norm` of the differences, at any size and whatever `compute_mode` says."""
    return aten._cdist_forward(x, y, p, compute_mode)


@Formula
def _weight(grad: Value, distance: Value) -> Value:
    return where(distance == 0, 0, grad / distance)


@Formula
def _slope(difference: Value, distance: Value, *, p: float) -> Value:
    """The derivative of the distance by one difference."""
    if p == 1:
        size: Value | float = 1
    elif p == math.inf:
        size = abs(difference) == distance
    else:
        size = power(abs(difference) / distance, p - 1)
    return where((difference == 0) | (distance == 0), 0, copysign(size, difference))


@wide_formula
def _decide_pull(
    x: Value, total: Value, size: Value, moment: Value, reach: Value, depth: Value
) -> tuple[Value, Value]:
    """sum(w * (x - y)) over n = depth - 8 points, and whether that is undecided.

    The operands are float64 sums of w, |w|, w * y and |w * y|, whose terms are exact. With
    S = |x| * size + reach, their additions cost at most n * u * S. The product, the difference,
    moving it by the radius, and the rounding of the defined differences cost u * S each. The radius
    is more than twice that. Ends that are zeros of opposite signs have unequal reciprocals.
    """
    estimate, radius = x * total - moment + 0, (abs(x) * size + reach) * depth * _FOUR_U
    lower, upper = narrow(estimate - radius), narrow(estimate + radius)
    return lower, (lower != upper) | (1 / lower != 1 / upper)


def _settle_pulls(x: Tensor, y: Tensor, weights: Tensor, result: Tensor, undecided: Tensor) -> None:
    for n, i, k in _positions(undecided, y.shape[1]):
        differences = _differences(x[n, i, k, None], y[n, :, k], 2)
        result[n, i, k] = sums.dot(weights[n, i], differences, [1], dtype=x.dtype)


def _euclidean_gradient(weights: Tensor, x: Tensor, y: Tensor, result: Tensor) -> None:
    count, dtypes = y.shape[1], (x.dtype, torch.bool)
    wide_y = cast(y, torch.float64)
    sizes = wide_y.abs()
    for b, i in _blocks(x, max(count, y.shape[2])):
        w = cast(weights[b, i], torch.float64)
        with _estimating(x):
            parts = w.sum(2, True), w.abs().sum(2, True), w.bmm(wide_y[b]), w.abs().bmm(sizes[b])
        block, undecided = _decide_pull(x[b, i], *parts, count + 8, dtype=dtypes)
        _settle_pulls(x[b, i], y[b], w, block, undecided)
        result[b, i] = block


@formula("_cdist_backward")
def cdist_backward(grad: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor) -> Tensor:
    """The exact sum of (grad / distance) * d if p is 2, with differences d in float64, and else of
    grad * sign(d) * (|d| / distance)^(p - 1). A distance of zero gives nothing.
    """
    batch, working = _batch_of(x, y, p), working_dtype(x.dtype)
    require(grad.shape == distances.shape == (*batch, x.shape[-2], y.shape[-2]), "bad shapes")
    grad, x, y, distances = _batched(batch, grad, x, y, distances)
    weights = _weight(grad, distances, dtype=working) if p == 2 else grad
    if _has_kernels(x, y, p):
        result, any_undecided = geometry.pulls(x, y, weights)
        if any_undecided:
            _settle_pulls(x, y, weights, result, result.isnan())
        return result.view(*batch, *x.shape[1:])
    result = x.new_zeros(x.shape)
    if _is_worth_estimating(x, y, p):
        _euclidean_gradient(weights, x, y, result)
    elif y.numel() and p != 0:
        for b, i in _blocks(x, y[0].numel() * (8 if x.is_cpu else 1)):  # two temporaries, in cache
            terms = _differences(x[b, i, None], y[b, None], p)
            if p != 2:
                terms = cast(terms, x.dtype) if p == math.inf else terms
                slope = _slope.given(p=scalar(p, working))
                terms = slope(terms, distances[b, i, :, None], dtype=working)
            result[b, i] = sums.dot(weights[b, i, :, None], terms, [2], dtype=x.dtype)
    return result.view(*batch, *x.shape[1:])


@formula("_cdist_backward", on="autograd")
def differentiable_cdist_backward(
    grad: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor
) -> Any:
    """For p = 2, differentiated as x * sum(w) - w @ y in float64, with w = grad / distance."""
    inputs = grad, x, y, distances
    if p != 2 or not (torch.is_grad_enabled() and any(v.requires_grad for v in inputs)):
        return Defer()
    g, a, b, d = for_widening(*inputs)
    w = g.double() / d.double().masked_fill(d == 0, math.inf)
    result = (a.double() * w.sum(-1, keepdim=True) - w @ b.double()).to(x.device, x.dtype)
    with torch.no_grad():
        result.copy_(aten._cdist_backward(grad, x, y, p, distances))
    return result


def _above_diagonal(x: Tensor) -> Tensor:
    return torch.ones(len(x), len(x), dtype=torch.bool, device=x.device).triu_(1)


@wide_formula
def _pair_number(i: Value, shift: Value, count: Value) -> Value:
    """Where the distance of the points i and i + shift, modulo their count, lies in `pdist`."""
    j = where(i + shift < count, i + shift, i + shift - count)
    first = minimum(i, j)
    return first * count - (first + 1) * (first + 2) * 0.5 + maximum(i, j)


def _around_a_circle(x: Tensor, p: float) -> Tensor:
    """`pdist`, from each point and the half of the others that follow it around a circle."""
    _batch_of(x, x, p)
    (count, width), twice = x.shape, torch.cat([x, x]).contiguous()
    result, i = x.new_empty(count * (count - 1) // 2), torch.arange(count, device=x.device)
    later = twice.as_strided((1, count // 2, count, width), (0, width, width, 1), width)
    for _, part in _blocks(later, x.numel()):
        values = p_norm(_differences(later[0, part], twice[:count], p), p, [2], False, x.dtype)
        positions = _pair_number(i, i[1 : count // 2 + 1][part, None], count, dtype=torch.int64)
        with bypass():  # a pair that comes twice has one value
            result.scatter_(0, positions.flatten(), values.flatten())
    return result


@formula("_pdist_forward")
def pdist(x: Tensor, p: float = 2) -> Tensor:
    """The part of `cdist(x, x)` above the diagonal."""
    require(x.ndim == 2, "pdist only supports 2D tensors")
    if not _has_kernels(x, x, p, or_float64=True):
        if _is_worth_estimating(x[None], x[None], p) or not (x.is_cpu and x.numel()):
            return cdist(x, x, p).masked_select(_above_diagonal(x))
        return _around_a_circle(x, p)
    result, any_undecided = geometry.distances(x[None], None)
    if any_undecided:
        starts = torch.arange(len(x), 0, -1, device=x.device).cumsum(0) - len(x)
        for (position,) in _positions(result.isnan(), x.shape[1]):
            i = torch.searchsorted(starts, position.contiguous(), right=True) - 1
            result[position] = _distances(x[i], x[position - starts[i] + i + 1])
    return result


@formula("_pdist_backward")
def pdist_backward(grad: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    """`_cdist_backward` with both halves of the square filled."""
    pairs = _above_diagonal(x)

    def square(values: Tensor) -> Tensor:
        half = values.new_zeros(pairs.shape).masked_scatter_(pairs, values)
        return torch.where(pairs, half, half.T)

    return cdist_backward(square(grad), x, x, p, square(distances))
