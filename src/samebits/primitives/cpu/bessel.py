"""The last tier of K and Ai: series in MPFR, to over 100 bits, rounded to float64."""

import functools
import math
from collections.abc import Callable
from typing import Any

import gmpy2

_NEGLIGIBLE = 2.0**-110
_LONGEST_SERIES = 50  # beyond it, the asymptotic series reach exp(-100)


def _hankel_terms(four_nu_squared: Any, x: Any) -> list[Any]:
    """The terms of the asymptotic series of K (DLMF 10.40.2), for x > 50."""
    terms = [gmpy2.mpfr(1)]
    while abs(terms[-1]) > _NEGLIGIBLE:
        k = len(terms)
        terms.append(terms[-1] * (four_nu_squared - (2 * k - 1) ** 2) / (8 * k * x))
    return terms


def _k_by_series(order: int, x: Any) -> Any:
    """DLMF 10.31.1. Terms of size exp(x) cancel down to exp(-x), which costs under 3x bits."""
    half = x / 2
    square, term = half * half, half if order else gmpy2.mpfr(1)
    weight = gmpy2.log(half) + gmpy2.const_euler() - order / 2
    total, negligible, k = term * weight, _NEGLIGIBLE * gmpy2.exp(-x), 0
    while term > negligible:
        k += 1
        term *= square / (k * (k + order))
        weight -= gmpy2.mpfr(2 * k + order) / (2 * k * (k + order))
        total += term * weight
    return 1 / x + total if order else -total


def bessel_k(x: float, order: int, scaled: bool) -> float:
    """K0(x) or K1(x), times exp(x) if `scaled`."""
    if not 0 < x < math.inf:
        return math.inf if x == 0 else 0.0 if x > 0 else math.nan
    with gmpy2.context(precision=128 + 3 * int(min(x, _LONGEST_SERIES))):
        t = gmpy2.mpfr(x)
        if x <= _LONGEST_SERIES:
            return float(_k_by_series(order, t) * (gmpy2.exp(t) if scaled else 1))
        value = gmpy2.sqrt(gmpy2.const_pi() / (2 * t)) * sum(_hankel_terms(4 * order, t))
        return float(value if scaled else value * gmpy2.exp(-t))


def airy_ai(x: float) -> float:
    if not math.isfinite(x):
        return math.nan
    # The phase grows as |x|^1.5, and all of its integer part cancels.
    with gmpy2.context(precision=128 + 2 * max(math.frexp(x)[1], 0)):
        if abs(x) <= 25:  # MPFR's own series would take ever longer beyond
            return float(gmpy2.ai(x))
        root, pi = gmpy2.sqrt(abs(x)), gmpy2.const_pi()
        phase = 2 * root * abs(x) / 3
        terms = _hankel_terms(gmpy2.mpfr(4) / 9, phase)
        height = 1 / gmpy2.sqrt(pi * root)
        if x > 0:  # DLMF 9.7.5
            return float(height * gmpy2.exp(-phase) * sum(terms) / 2)
        sine, cosine = gmpy2.sin_cos(phase - pi / 4)  # DLMF 9.7.9
        waves = cosine, -sine, -cosine, sine
        return float(height * sum(term * waves[k % 4] for k, term in enumerate(terms)))


FUNCTIONS: dict[str, Callable[[float], float]] = {
    "k0": functools.partial(bessel_k, order=0, scaled=False),
    "k1": functools.partial(bessel_k, order=1, scaled=False),
    "k0e": functools.partial(bessel_k, order=0, scaled=True),
    "k1e": functools.partial(bessel_k, order=1, scaled=True),
    "airy_ai": airy_ai,
}
