"""Signs, bounds and rounding to integers: results that are picked rather than computed."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import (
    FAST_PATHS,
    Defer,
    exact,
    fast_paths,
    formula,
    leave_alone,
    require,
)
from samebits.ops.define.partials import constant, derivative, differentiate_each
from samebits.ops.define.pointwise import Coefficient, pointwise, real_function
from samebits.primitives import expression
from samebits.primitives.dtypes import is_integral, round_number
from samebits.primitives.elementwise import Formula, Operand
from samebits.primitives.expression import Value, isnan, nearest, where
from samebits.primitives.float8 import SIGNED_FLOAT8S

Comparison = Callable[[Tensor, Tensor], Tensor]

leave_alone("nextafter", "Steps to the neighbouring number, as IEEE 754 defines it.")
derivative(
    "nextafter",
    "x toward",
    lambda grad, x, toward, wanted: (
        wanted[0] and torch.where(x != toward, grad, 0),
        wanted[1] and torch.zeros_like(toward),
    ),
    lambda dx, x, toward: torch.where(x != toward, dx, 0),
)
leave_alone("isin", "Compares for equality.")
formula.composed("allclose", "Whether |x - y| <= atol + |rtol * y| everywhere.")


@pointwise
def _abs(x: Value) -> Value:
    return abs(x)


@exact("abs")
@fast_paths(*FAST_PATHS[_abs])
def abs_(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """|x|."""
    if x.dtype in SIGNED_FLOAT8S:  # PyTorch's `isinf` and `isfinite` call it
        return _abs(x.float()).to(x.dtype)
    return _abs(x, out=out)


@exact("sign", "sgn")
@pointwise
def sign(x: Value) -> Value:
    """1, -1, or +0 for a zero or NaN."""
    return (x > 0) - (x < 0)


_signbit = Formula(lambda x: expression.copysign(1, x) < 0)


@exact("signbit")
def signbit(x: Tensor) -> Tensor:
    """Whether the sign is negative; that of NaN is not."""
    if not x.is_floating_point():
        raise NotImplementedError
    return _signbit(x, dtype=torch.bool)


@exact("copysign.Tensor", "copysign.Scalar")
@real_function
def copysign(x: Value, y: Value) -> Value:
    """|x| with the sign of y; NaN counts as positive."""
    return expression.copysign(x, y)


@exact("maximum", "clamp_min", "clamp_min.Tensor")
@pointwise
def maximum(x: Value, y: Value) -> Value:
    """The larger. NaN wins, and -0 is below +0."""
    return expression.maximum(x, y)


@exact("minimum", "clamp_max", "clamp_max.Tensor")
@pointwise
def minimum(x: Value, y: Value) -> Value:
    """The smaller. NaN wins, and -0 is below +0."""
    return expression.minimum(x, y)


def _shared_at_ties(op: str, beats: Comparison, loses: Comparison) -> None:
    """Equal operands get half of the gradient each. If one is NaN, both get all of it."""

    def gradient(grad: Tensor, x: Tensor, y: Tensor, wanted: Any) -> Any:
        def share(is_out: Comparison) -> Tensor:
            half = grad / 2
            return torch.where(x == y, half, grad).masked_fill_(is_out(x, y), 0)

        for_y = wanted[1] and share(beats)
        return wanted[0] and share(loses), for_y

    def tangent(dx: Tensor, dy: Tensor, x: Tensor, y: Tensor, result: Tensor) -> Tensor:
        share = torch.where(x == y, constant(0.5, result), beats(x, y).to(result.dtype))
        return dy + share * (dx - dy)

    derivative(op, "x y", gradient, tangent)
    differentiate_each(op, ".List")


_shared_at_ties("maximum", torch.gt, torch.lt)
_shared_at_ties("minimum", torch.lt, torch.gt)


@exact("fmax")
@pointwise
def fmax(x: Value, y: Value) -> Value:
    """The larger. NaN loses, and -0 is below +0."""
    return where(isnan(x), y, where(isnan(y), x, expression.maximum(x, y)))


@exact("fmin")
@pointwise
def fmin(x: Value, y: Value) -> Value:
    """The smaller. NaN loses, and -0 is below +0."""
    return where(isnan(x), y, where(isnan(y), x, expression.minimum(x, y)))


def _first_at_ties(op: str, is_first: Comparison, moves_with_first: Comparison) -> None:
    """The first operand gets the gradient at a tie, and where the second is NaN."""

    def gradient(grad: Tensor, x: Tensor, y: Tensor, wanted: Any) -> Any:
        def chosen() -> Tensor:
            return is_first(x, y).logical_or_(y.isnan())

        for_y = wanted[1] and grad.masked_fill(chosen(), 0)
        return wanted[0] and grad.masked_fill(chosen().logical_not_(), 0), for_y

    def tangent(dx: Tensor, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return dy + moves_with_first(x, y).logical_or_(y.isnan()) * (dx - dy)

    derivative(op, "x y", gradient, tangent)


_first_at_ties("fmax", torch.ge, torch.gt)
_first_at_ties("fmin", torch.le, torch.le)


@pointwise
def _clamp(x: Value, low: Value, high: Value) -> Value:
    return expression.clamp(x, low, high)


@exact("clamp", "clamp.Tensor")
@fast_paths(*FAST_PATHS[_clamp])
def clamp(
    x: Tensor, low: Operand | None = None, high: Operand | None = None, *, out: Tensor | None = None
) -> Any:
    """minimum(maximum(x, min), max)."""
    require(low is not None or high is not None, "at least one of min and max must not be None")
    if low is None:
        return minimum(x, high, out=out)
    return maximum(x, low, out=out) if high is None else _clamp(x, low, high, out=out)


def _gradient_within(grad: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
    """At a bound, x gets all of the gradient."""
    zero = constant(0.0, grad)
    if low is None or high is None:
        return torch.where(x <= high if low is None else x >= low, grad, zero)
    return torch.where(torch.logical_and(x >= low, x <= high), grad, zero)


def _clamp_gradient(grad: Tensor, x: Tensor, low: Any, high: Any, wanted: Any) -> Any:
    """If the bounds have crossed, the result is the upper one."""
    for_low = for_high = None
    if wanted[1] or wanted[2]:
        zero = constant(0.0, grad)
    if wanted[1]:
        is_low = x < low if high is None else torch.logical_and(x < low, low < high)
        for_low = torch.where(is_low, grad, zero)
    if wanted[2]:
        is_high = x > high if low is None else torch.logical_or(x > high, high < low)
        for_high = torch.where(is_high, grad, zero)
    return wanted[0] and _gradient_within(grad, x, low, high), for_low, for_high


def _clamp_tangent(dx: Tensor, dlow: Any, dhigh: Any, x: Tensor, low: Any, high: Any) -> Tensor:
    if low is None or high is None:
        return torch.where(x < high, dx, dhigh) if low is None else torch.where(x > low, dx, dlow)
    within = torch.where(x < low, dlow, torch.where(x > high, dhigh, dx))
    return torch.where(low > high, dhigh, within)


derivative("clamp", "x; low high", _gradient_within)
derivative("clamp_min", "x; low", lambda grad, x, low: _gradient_within(grad, x, low, None))
derivative("clamp_max", "x; high", lambda grad, x, high: _gradient_within(grad, x, None, high))
derivative("clamp.Tensor", "x low high", _clamp_gradient, _clamp_tangent)
derivative(
    "clamp_min.Tensor",
    "x low",
    lambda grad, x, low, wanted: _clamp_gradient(grad, x, low, None, (*wanted[:2], False))[:2],
    lambda dx, dlow, x, low: torch.where(x >= low, dx, dlow),
)
derivative(
    "clamp_max.Tensor",
    "x high",
    lambda grad, x, high, wanted: _clamp_gradient(
        grad, x, None, high, (wanted[0], False, wanted[1])
    )[::2],
    lambda dx, dhigh, x, high: torch.where(x <= high, dx, dhigh),
)
for _op in "clamp_min", "clamp_max":
    differentiate_each(_op, ".List", ".Scalar", ".ScalarList")


@pointwise
def _replace(x: Value, nan: Coefficient, high: Coefficient, low: Coefficient) -> Value:
    return where(isnan(x), nan, where(x == math.inf, high, where(x == -math.inf, low, x)))


@exact("nan_to_num")
def nan_to_num(
    x: Tensor,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor | Defer:
    """x, with NaN and the infinities replaced by the given numbers, each rounded once."""
    if not x.is_floating_point():
        if not is_integral(x.dtype):
            raise NotImplementedError
        return Defer()
    largest = torch.finfo(x.dtype).max
    fills = [
        default if given is None else round_number(given, x.dtype)
        for given, default in ((nan, 0.0), (posinf, largest), (neginf, -largest))
    ]
    return _replace(x, *fills, out=out)


@pointwise
def _step(x: Value, at_zero: Value) -> Value:
    return where(x == 0, at_zero, x > 0)


@exact("heaviside")
def heaviside(x: Tensor, values: Tensor, *, out: Tensor | None = None) -> Any:
    """1 where x > 0, the given value where x is 0, and else 0."""
    require(
        x.dtype is values.dtype and (out is None or out.dtype is x.dtype),
        "heaviside needs tensors of one dtype",
    )
    return _step(x, values, out=out)


@exact("floor")
@pointwise
def floor(x: Value) -> Value:
    """The largest integer that is not above x."""
    return expression.floor(x)


@exact("ceil")
@pointwise
def ceil(x: Value) -> Value:
    """The smallest integer that is not below x."""
    return expression.ceil(x)


@exact("trunc")
@pointwise
def trunc(x: Value) -> Value:
    """x without its fraction."""
    return expression.trunc(x)


@exact("frac")
@pointwise
def frac(x: Value) -> Value:
    """x - trunc(x)."""
    return x - expression.trunc(x)


@exact("round")
@pointwise
def round_(x: Value) -> Value:
    """The nearest integer, ties to even."""
    return nearest(x)


@formula("round.decimals")
@pointwise
def round_decimals(x: Value, *, decimals: int) -> Value:
    """round(x * 10^d) / 10^d, or round(x / 10^-d) * 10^-d for a negative d; x if that overflows."""
    scale = float(10 ** abs(decimals)) if abs(decimals) <= 308 else math.inf
    whole = nearest(x * scale if decimals >= 0 else x / scale)
    rounded = where(whole == 0, whole, whole / scale if decimals >= 0 else whole * scale)
    return where(abs(whole) < math.inf, rounded, x)
