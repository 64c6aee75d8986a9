"""The tails of the normal distribution."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.define.partials import derivative
from samebits.ops.define.pointwise import wide_real_function
from samebits.ops.special.series import horner
from samebits.primitives.dtypes import working_dtype
from samebits.primitives.elementwise import float_result_type
from samebits.primitives.expression import (
    Value,
    clamp,
    erfc,
    exp,
    fma,
    function,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)

_ROOT_HALF, _ROOT_TWO = math.sqrt(0.5), math.sqrt(2)
_ROOT_TWO_PI, _RECIPROCAL_ROOT_PI = 2.5066282746310007, 0.5641895835477563

# erfc(26) is still a normal number, and from there the first term left out is below 2^-62.
_FAR = 26
_ASYMPTOTIC = [Fraction(math.prod(range(1, 2 * k, 2)), (-2) ** k) for k in range(8)]


def _erfcx(x: Value) -> Value:
    near = clamp(x, -27, _FAR)  # the result overflows before -27
    square, tail = near * near, erfc(near)
    far = horner(1 / (x * x), _ASYMPTOTIC) * _RECIPROCAL_ROOT_PI / x
    return where(x > _FAR, far, exp(square) * fma(tail, fma(near, near, -square), tail))


@formula("special_erfcx")
@wide_real_function
def erfcx(x: Value) -> Value:
    """exp(x^2) * erfc(x) in float64, with x^2 in two parts; above 26, the asymptotic series."""
    return _erfcx(x)


@formula("special_ndtr", on="autograd")
def ndtr(x: Tensor) -> Tensor:
    """erfc(-x / sqrt(2)) / 2, which keeps its accuracy in the lower tail."""
    require(not x.is_complex(), "ndtr needs a real argument")
    dtype = float_result_type((x,))
    return (0.5 * torch.erfc(x.to(working_dtype(dtype)) * -_ROOT_HALF)).to(dtype)


def _scaled_lower_tail(x: Value) -> Value:
    """Phi(x) exp(x^2 / 2)."""
    return 0.5 * _erfcx(x * -_ROOT_HALF)


@formula("special_log_ndtr")
@wide_real_function
def log_ndtr(x: Value) -> Value:
    """log1p(-erfc(x / sqrt(2)) / 2), or below -1, log(erfcx(-x / sqrt(2)) / 2) - x^2 / 2, in
    float64."""
    lower = fma(-0.5 * x, x, log(_scaled_lower_tail(minimum(x, -1))))
    return where(x < -1, lower, log1p(-0.5 * erfc(maximum(x, -1) * _ROOT_HALF)))


_DENSITY_SCALE = math.sqrt(2 * math.pi)  # rounded twice, unlike _ROOT_TWO_PI
derivative(
    "special_log_ndtr",
    "x",
    lambda grad, x, result: grad / _DENSITY_SCALE * (result + x.pow(2) / 2).neg().exp(),
)

_SMALL = 2.0**-27


def _central_quantile(q: Value) -> Value:
    """The rounding error of 2q - 1 moves x by under 2^-30, so the first order corrects it."""
    y = 2 * q - 1
    x = _ROOT_TWO * function("erfinv", y)
    return fma((q - 0.5 * (y + 1)) * _ROOT_TWO_PI, exp(0.5 * x * x), x)


def _tail_quantile(q: Value) -> Value:
    """The start is within 0.02, and each step squares the error and divides it by 2|x| > 10."""
    target = log(q)
    x = -sqrt(-2 * target - log(-4 * math.pi * target))
    for _ in range(3):
        scaled = _scaled_lower_tail(x)
        x = fma(fma(0.5 * x, x, target) - log(scaled), _ROOT_TWO_PI * scaled, x)
    return x


@formula("special_ndtri")
@wide_real_function
def ndtri(p: Value) -> Value:
    """sqrt(2) erfinv(2p - 1) in float64, corrected for the rounding of 2p - 1; within 2^-27 of 0
    or 1, three steps of Newton's method on log_ndtr."""
    q = minimum(p, 1 - p)
    x = where(q < _SMALL, _tail_quantile(minimum(q, _SMALL)), _central_quantile(maximum(q, _SMALL)))
    x = where(q == 0, -math.inf, x)
    return where(p > 0.5, -x, x)


derivative(
    "special_ndtri", "p", lambda grad, result: grad * _DENSITY_SCALE * (result.square() / 2).exp()
)
