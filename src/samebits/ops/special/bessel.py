"""Modified and spherical Bessel functions, and the Airy function."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import torch
from torch import Tensor

from samebits.ops.define.declare import formula
from samebits.ops.define.partials import constant, derivative
from samebits.ops.define.pointwise import real_function, wide_real_function
from samebits.ops.special.series import horner, in_float64
from samebits.primitives.elementwise import wide_formula
from samebits.primitives.expression import (
    Value,
    copysign,
    exp,
    fma,
    function,
    minimum,
    sin,
    sqrt,
    where,
)

# On either side of this border, the first term left out is below 2^-56 of the sum.
_BORDER, _NEAR_TERMS, _FAR_TERMS = 20, 36, 26


@wide_formula
def _power_series(x: Value, *, order: int) -> Value:
    half = 0.5 * minimum(abs(x), _BORDER)
    y = half * half
    factorial = math.factorial
    total = horner(
        y, [Fraction(1, factorial(k) * factorial(k + order)) for k in range(_NEAR_TERMS)]
    )
    # The sum magnifies the rounding error of y; its logarithmic slope is near this root's inverse.
    total = fma(total, fma(half, half, -y) / sqrt(y + (1 + 3 * order)), total)
    return total * half if order else total


@wide_formula
def _first_kind(x: Value, near: Value, *, order: int, scaled: bool) -> Value:
    size, terms = abs(x), [Fraction(1)]
    for k in range(1, _FAR_TERMS):
        terms.append(terms[-1] * Fraction((2 * k - 1) ** 2 - 4 * order, 8 * k))
    far = horner(1 / size, terms) * 0.3989422804014327 / sqrt(size)  # 1 / sqrt(2 pi)
    if scaled:
        near = near * exp(-size)
    else:
        root = exp(0.5 * size)
        far = where(size == math.inf, math.inf, far * root * root)
    result = where(size > _BORDER, far, near)
    return copysign(result, x) if order else result


def bessel_i(x: Tensor, *, order: int, scaled: bool) -> Tensor:
    """In float64: the power series up to |x| = 20, and then the asymptotic series."""
    (x,), dtype = in_float64(x)
    near = _power_series.given(order=order)(x, dtype=torch.float64)
    return _first_kind.given(order=order, scaled=scaled)(x, near, dtype=dtype)


for _order, _scaled, _names in (
    (0, False, "i0 special_modified_bessel_i0"),
    (1, False, "special_i1 special_modified_bessel_i1"),
    (0, True, "special_i0e"),
    (1, True, "special_i1e"),
):
    _op = functools.partial(bessel_i, order=_order, scaled=_scaled)
    _op.__doc__ = bessel_i.__doc__
    formula(*_names.split())(_op)


def _declare(op: str, name: str, value: str) -> None:
    def evaluate(x: Value) -> Value:
        return function(name, x)

    evaluate.__doc__ = f"{value} to over 100 bits, rounded to float64 and then to the dtype."
    formula(op)(real_function(evaluate))


for _order in (0, 1):
    _declare(f"special_modified_bessel_k{_order}", f"k{_order}", f"K{_order}(x)")
    _declare(f"special_scaled_modified_bessel_k{_order}", f"k{_order}e", f"K{_order}(x) exp(x)")
_declare("special_airy_ai", "airy_ai", "Ai(x)")


def _half_at_zero(slope: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """The slope divides by x, and its limit at 0 is 1/2."""

    def gradient(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
        eps = torch.finfo(x.dtype).eps
        is_away = x.abs() > eps
        away = slope(torch.where(is_away, x, constant(eps, x)), result)
        return grad * torch.where(is_away, away, constant(0.5, x))

    return gradient


derivative("special_i1", "x", _half_at_zero(lambda x, y: x.i0() - y * x.reciprocal()))
derivative(
    "special_i1e",
    "x",
    _half_at_zero(lambda x, y: torch.special.i0e(x) - y * (x.sgn() + x.reciprocal())),
)


@formula("special_spherical_bessel_j0")
@wide_real_function
def spherical_bessel_j0(x: Value) -> Value:
    """sin(x) / x in float64; 1 at 0, and 0 at the infinities."""
    return where(x == 0, 1, where(abs(x) == math.inf, 0, sin(x) / x))
