"""Hurwitz's zeta function, and the derivatives of the logarithm of the gamma function."""

import math
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.define.pointwise import wide_real_function
from samebits.ops.elementwise.functions import sin_pi
from samebits.ops.special.series import horner, in_float64
from samebits.primitives import sums
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import (
    Value,
    as_value,
    ceil,
    floor,
    fma,
    function,
    isnan,
    power,
    where,
)


def _even_bernoulli_numbers(count: int) -> list[Fraction]:
    numbers = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        numbers.append(
            -sum(math.comb(n + 1, k) * b for k, b in enumerate(numbers)) / Fraction(n + 1)
        )
    return numbers[2::2]


# Ten terms are summed, and the Euler-Maclaurin formula with ten more gives the rest. With
# r = s / (q + 10), what it leaves out is near (r / 2 pi)^22 exp(-10 r) of the first term, which is
# below 2^-64 for every r.
_TERMS = 10
_BERNOULLI = _even_bernoulli_numbers(_TERMS)


def _hurwitz(s: Value, q: Value) -> Value:
    """For q > 0."""
    w = q + _TERMS
    series = as_value(0)
    for j in range(_TERMS, 0, -1):
        growth = ((s + (2 * j - 1)) / w) * ((s + 2 * j) / w)
        series = fma(series, growth, float(_BERNOULLI[j - 1] / math.factorial(2 * j)))
    height = power(w, 1 - s)
    total = where(height == 0, 0, height * (1 / (s - 1) + fma(series, s / w, 0.5) / w))
    for k in reversed(range(_TERMS)):
        total = total + power(q + k, -s)
    return total


_positive_zeta = wide_formula(_hurwitz)
_neighbours = wide_formula(lambda q: (q - floor(q), ceil(q) - q, 1 - q))


@wide_formula
def _reflected(s: Value, above: Value, below: Value, beyond: Value) -> Value:
    """For a whole s: the terms with q + k > 0, and those down from 0 less those below q."""
    return above + where(floor(0.5 * s) * 2 == s, below - beyond, beyond - below)


@wide_formula
def _with_poles(s: Value, q: Value, value: Value, factor: Value) -> Value:
    value = where(
        q <= 0, where(q == floor(q), math.inf, where(s == floor(s), value, math.nan)), value
    )
    return factor * where(s == 1, math.inf, where((s < 1) | isnan(s), math.nan, value))


def _zeta(s: Tensor, q: Tensor, factor: float, dtype: torch.dtype) -> Tensor:
    value = _positive_zeta(s, q.abs())
    negative = q < 0
    if negative.any():
        parts = [_positive_zeta(s, point) for point in _neighbours(-q.abs())]
        value = torch.where(negative, _reflected(s, *parts), value)
    return _with_poles(s, q, value, q.new_full((), factor), dtype=dtype)


@formula("special_zeta", "special_zeta.self_scalar", "special_zeta.other_scalar")
def zeta(s: Any, q: Any) -> Tensor:
    """In float64: ten terms (q + k)^-s, and the Euler-Maclaurin formula for the rest."""
    (s, q), dtype = in_float64(s, q)
    return _zeta(s, q, 1.0, dtype)


@wide_real_function
def _trigamma(x: Value) -> Value:
    q = where(x < 0, 1 - x, x)
    step = 1 / (q + _TERMS)
    total = fma(step * step, fma(horner(step * step, _BERNOULLI), step, 0.5), step)
    for k in reversed(range(_TERMS)):
        total = total + 1 / ((q + k) * (q + k))
    pole = math.pi / sin_pi(x)
    return where(x < 0, fma(pole, pole, -total), total)


@formula("polygamma")
def polygamma(n: int, x: Tensor) -> Tensor:
    """(-1)^(n + 1) n! zeta(n + 1, x) in float64; for n = 1 with divisions for the powers, and by
    reflection below 0; for n = 0, `digamma`."""
    require(n >= 0, "polygamma(n, x) does not support negative n")
    if n < 2:
        return _trigamma(x) if n else x.digamma()
    (x,), dtype = in_float64(x)
    size = float(math.factorial(n)) if n <= 170 else math.inf
    return _zeta(x.new_full((), n + 1), x, size if n % 2 else -size, dtype)


@formula("polygamma_")
def polygamma_(x: Tensor, n: int) -> Tensor:
    """`polygamma`."""
    require(x.is_floating_point(), "the result cannot be cast to an integer")
    return x.copy_(polygamma(n, x))


_LOG_PI = 1.1447298858494002
_shifted_lgamma = Formula(lambda x, j: fma(0.5 * j, _LOG_PI, function("lgamma", x - 0.5 * j)))


@formula("mvlgamma")
def mvlgamma(x: Tensor, p: int) -> Tensor:
    """The exact sum over j < p of lgamma(x - j/2) + j/2 log(pi), each in float64."""
    require(p >= 1 and x.dtype is not torch.bool, "mvlgamma needs numbers, and p of at least 1")
    (x,), dtype = in_float64(x)
    j = torch.arange(p, device=x.device)
    return sums.total(_shifted_lgamma(x.unsqueeze(-1), j, dtype=x.dtype), [-1], dtype=dtype)
