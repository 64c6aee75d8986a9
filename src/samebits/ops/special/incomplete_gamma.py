"""The regularised incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x).

The regions, and the recurrence for Temme's uniform expansion, follow Gil, Segura and Temme,
"Efficient and accurate algorithms for the computation and inversion of the incomplete gamma
function ratios" (2012). Each region has a fixed number of terms.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.special.series import horner, in_float64
from samebits.primitives.dtypes import is_integral, result_type
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import (
    Value,
    as_value,
    copysign,
    erfc,
    exp,
    expm1,
    fma,
    function,
    isnan,
    log,
    maximum,
    minimum,
    power,
    sqrt,
    where,
)

_LARGE = 12
_ROOT_TWO_PI = 2.5066282746310007
_EDGE, _UNIFORM, _SMALL, _SERIES, _FRACTION = range(5)
_BATCH = 10  # terms for each pass over the data

Pair = tuple[Value, Value]


@Formula
def _region(a: Value, x: Value) -> Value:
    is_inside = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    is_uniform = (a >= _LARGE) & (x > 0.31 * a) & (x < 2.35 * a)  # so |eta| < 1
    plain = where((a < 1) & (x < 1), _SMALL, where(x < a, _SERIES, _FRACTION))
    return where(is_inside, where(is_uniform, _UNIFORM, plain), _EDGE)


@Formula
def _edge(a: Value, x: Value) -> Pair:
    is_undefined = (a < 0) | (x < 0) | (a == x) | isnan(a) | isnan(x)
    lower = where(is_undefined, math.nan, x > a)
    return lower, 1 - lower


@Formula
def _decay(a: Value, x: Value) -> Value:
    """eta^2 / 2 = r - 1 - log(r) for r = x / a; near 1, through log(r) = 2 atanh(t)."""
    excess = (x - a) / a
    t = excess / (2 + excess)
    odd_terms = horner(t * t, [Fraction(2, 2 * k + 3) for k in range(18)])
    return where(abs(t) < 1 / 3, t * fma(-t * t, odd_terms, excess), excess - log(x / a))


@functools.cache
def _temme_coefficients(count: int = 32) -> list[float]:
    """Those of eta / m as a series in eta, where eta^2 / 2 = m - log(1 + m)."""
    m = [Fraction(0), Fraction(1)]  # from m m' = eta (1 + m)
    for n in range(2, count + 1):
        cross = sum((n + 1 - k) * m[k] * m[n + 1 - k] for k in range(2, n))
        m.append((m[n - 1] - cross) / (n + 1))
    inverse = [Fraction(1)]
    for n in range(1, count):
        inverse.append(-sum((m[k + 1] * inverse[n - k] for k in range(1, n + 1)), Fraction(0)))
    return [float(c) for c in inverse]


@Formula
def _temme_sums(a: Value, x: Value, decay: Value) -> Pair:
    """The series in eta, and gamma(a) over its Stirling approximation."""
    f = _temme_coefficients()
    eta = copysign(sqrt(2 * decay), x - a)
    total = current = previous = as_value(0)
    order, step = as_value(len(f)), 1 / a
    for coefficient in reversed(f[1:]):
        current, previous = fma(order * step, previous, coefficient), current
        total, order = fma(total, eta, current), order - 1
    return total, fma(previous, step, 1)


def _stirling_weight(a: Value, decay: Value, stirling: Value) -> Value:
    return exp(-a * decay) / (_ROOT_TWO_PI * sqrt(a) * stirling)


@Formula
def _temme(a: Value, x: Value, decay: Value, total: Value, stirling: Value) -> Pair:
    rest = _stirling_weight(a, decay, stirling) * total
    tail = fma(0.5, erfc(sqrt(a * decay)), where(x < a, -rest, rest))
    return where(x < a, tail, 1 - tail), where(x < a, 1 - tail, tail)


def _uniform(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    decay = _decay(a, x)
    return _temme(a, x, decay, *_temme_sums(a, x, decay))


def _log_factorial(a: Value) -> Value:
    """lgamma(1 + a), corrected to first order for the rounding of 1 + a."""
    shifted = 1 + a
    return fma(a - (shifted - 1), function("digamma", shifted), function("lgamma", shifted))


@Formula
def _small(a: Value, x: Value) -> Pair:
    """P = x^a / a! (1 + a sum((-x)^n / (n! (a + n)))), whose first term Q cancels exactly."""
    total = as_value(0)
    for n in range(20, 0, -1):
        total = -x / n * (total + 1 / (a + n))
    log_factorial = _log_factorial(a)
    leading = power(x, a) * exp(-log_factorial)
    rest = leading * a * total
    return leading + rest, -expm1(fma(a, log(x), -log_factorial)) - rest


@Formula
def _weigh(a: Value, x: Value, decay: Value, stirling: Value) -> Value:
    small, root = minimum(a, _LARGE), exp(-0.5 * x)
    direct = power(minimum(x, 2000), small) * root * exp(-_log_factorial(small)) * root
    return where(a < _LARGE, direct, _stirling_weight(maximum(a, _LARGE), decay, stirling))


def _weight(a: Tensor, x: Tensor) -> Tensor:
    """x^a exp(-x) / gamma(a + 1)."""
    decay = _decay(a, x)
    return _weigh(a, x, decay, _temme_sums(a, x, decay)[1])


@Formula
def _series_terms(a: Value, x: Value, total: Value, first: Value) -> Value:
    for k in reversed(range(_BATCH)):
        total = fma(x / (a + (first + k)), total, 1)
    return total


def _series(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The slowest case is x = a = 12, where the 60th term is below 2^-100."""
    total: Tensor | float = 1.0
    for first in reversed(range(1, 60, _BATCH)):
        total = _series_terms(a, x, total, first)
    lower = _weight(a, x) * total
    return lower, 1 - lower


@Formula
def _fraction_terms(a: Value, x: Value, tail: Value, first: Value) -> Value:
    for k in reversed(range(_BATCH)):
        n = first + k
        tail = n * ((a - n) / ((x - a) + (2 * n + 1) + tail))
    return tail


_close_fraction = Formula(lambda a, x, tail, weight: weight * (a / ((x - a) + 1 + tail)))


def _fraction(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Legendre's continued fraction: n terms err by about exp(-4 sqrt(n x)), and x >= 1."""
    tail: Tensor | float = 0.0
    for first in reversed(range(1, 120, _BATCH)):
        tail = _fraction_terms(a, x, tail, first)
    upper = _close_fraction(a, x, tail, _weight(a, x))
    return 1 - upper, upper


_METHODS: dict[int, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    _EDGE: _edge,
    _UNIFORM: _uniform,
    _SMALL: _small,
    _SERIES: _series,
    _FRACTION: _fraction,
}


def _incomplete_gamma(a: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    require(not is_integral(result_type((a, x))), "igamma needs floating-point arguments")
    (a, x), dtype = in_float64(a, x)
    regions = _region(a, x)
    result = torch.empty_like(regions)
    for region, method in _METHODS.items():
        chosen = regions == region
        if chosen.any():
            pair = method(a.masked_select(chosen), x.masked_select(chosen))
            result.masked_scatter_(chosen, pair[upper])
    return cast(result, dtype)


@formula("igamma")
def igamma(a: Tensor, x: Tensor) -> Tensor:
    """In float64: a power series for x < max(a, 1), else Legendre's continued fraction; for
    a >= 12 and x near a, Temme's uniform expansion."""
    return _incomplete_gamma(a, x, upper=False)


@formula("igammac")
def igammac(a: Tensor, x: Tensor) -> Tensor:
    """1 - igamma(a, x), by the same methods, which give the smaller of the two directly."""
    return _incomplete_gamma(a, x, upper=True)
