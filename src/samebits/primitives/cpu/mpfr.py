"""The last tier of the elementary functions: MPFR, at whatever precision decides the rounding.

All arithmetic goes through methods of private contexts. Python's operators on MPFR numbers would
use the caller's context.
"""

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import gmpy2

from samebits.primitives.cpu import bessel

Real = Any
"""An MPFR number, or a float or integer that MPFR reads exactly."""

# By dtype code: significand bits, exponent of the smallest subnormal, exponent that overflows.
_FORMATS = ((24, -149, 128), (53, -1074, 1024), (8, -133, 128), (11, -24, 16))
FLOAT32, FLOAT64 = 0, 1

# Every midpoint of two doubles has this precision, so none lies strictly between a value and its
# rounding to this precision.
_NEAREST = gmpy2.context(precision=64)


def evaluate(name: str, x: float, y: float, dtype_code: int) -> float:
    """The function `name` of x, or of x and y, rounded once to a dtype. y may have 64 bits."""
    if name in _COMPOSITES:
        return _composite(name, x, dtype_code)
    if name in ("logaddexp", "logaddexp2"):
        return _log_add_exp(max(x, y), min(x, y), name == "logaddexp2", dtype_code)
    if name in bessel.FUNCTIONS:  # the contract defines these by their float64 values
        return _round(gmpy2.mpfr(bessel.FUNCTIONS[name](x), 64, _NEAREST), 0, dtype_code)
    if name in ("pow", "atan2", "hypot"):
        # Given an odd exponent as a Python integer, gmpy2 drops the sign of a zero base.
        value = getattr(_NEAREST, name)(x, gmpy2.mpfr(y, 64, _NEAREST))
    elif name == "lgamma":
        value, _ = _NEAREST.lgamma(x)
    elif name == "rsqrt":
        if x == 0:
            return math.copysign(math.inf, x)
        value = _NEAREST.rec_sqrt(x)
    else:
        value = getattr(_NEAREST, name)(x)
    return _round(value, -value.rc, dtype_code)


def _round(value: Real, side: int, dtype_code: int) -> float:
    """Rounds `value`, moved by an infinitesimal with the sign of `side`, to nearest even."""
    if not value.is_regular():
        return float(value)
    precision, tiniest, overflow = _FORMATS[dtype_code]
    significand, exponent = map(int, value.as_mantissa_exp())
    sign = -1 if significand < 0 else 1
    size, exponent = 4 * abs(significand) + sign * ((side > 0) - (side < 0)), exponent - 2
    top = exponent + size.bit_length()
    if top < tiniest:
        return sign * 0.0
    unit = max(top - precision, tiniest)
    steps, rest = divmod(size, 1 << (unit - exponent))
    steps += 2 * rest + steps % 2 > 1 << (unit - exponent)
    return sign * (math.inf if unit + steps.bit_length() > overflow else math.ldexp(steps, unit))


@functools.cache
def _directed(precision: int) -> tuple[Any, Any]:
    modes = gmpy2.RoundDown, gmpy2.RoundUp
    down, up = (gmpy2.context(precision=precision, round=mode) for mode in modes)
    return down, up


def _composite(name: str, x: float, dtype_code: int) -> float:
    """Ziv's loop over open enclosures.

    The enclosures shrink to the true value. Being open, they also decide at once a value that is
    astronomically close to a tie, such as silu(x) for a huge or tiny x: the tie is then an end.
    """
    bound, exact = _COMPOSITES[name]
    if x in exact:
        return exact[x]
    if x == 0:
        return x
    if math.isnan(x) or (name == "erfinv" and abs(x) > 1):
        return math.nan
    precision = 96
    while True:
        down, up = _directed(precision)
        lower = _round(bound(x, down, up), 1, dtype_code)
        upper = _round(bound(x, up, down), -1, dtype_code)
        if lower == upper:
            return lower if name == "sigmoid" else math.copysign(lower, x)
        precision *= 2


def _log_add_exp(larger: float, smaller: float, is_binary: bool, dtype_code: int) -> float:
    """Ziv's loop, for finite arguments. The value is rational only for equal ones in base 2."""
    if is_binary and larger == smaller:
        value = _NEAREST.add(larger, 1)
        return _round(value, -value.rc, dtype_code)

    def bound(out: Any, back: Any) -> Real:
        gap = out.sub(smaller, larger)
        if is_binary:
            return out.add(larger, out.div(out.log1p(out.exp2(gap)), back.const_log2()))
        return out.add(larger, out.log1p(out.exp(gap)))

    precision = 96
    while True:
        down, up = _directed(precision)
        lower = _round(bound(down, up), 1, dtype_code)
        if lower.hex() == _round(bound(up, down), -1, dtype_code).hex():
            return lower
        precision *= 2


# Each of these bounds its function strictly, from the side towards which `out` rounds; `back`
# rounds the other way. The bound is strict because exp and erfc are inexact away from zero.


def _sigmoid(x: Real, out: Any, back: Any) -> Real:
    return out.div(1, back.add(1, back.exp(back.minus(x))))


def _silu(x: float, out: Any, back: Any) -> Real:
    gate = _sigmoid(x, out, back) if x > 0 else _sigmoid(x, back, out)
    return out.mul(x, gate)


def _gelu(x: float, out: Any, back: Any) -> Real:
    """x/2 erfc(-x/sqrt(2)), where erfc falls."""
    near, far = (out, back) if x > 0 else (back, out)
    return out.div(out.mul(x, near.erfc(far.mul(-x, out.sqrt(0.5)))), 2)


def _gelu_tanh(x: float, out: Any, back: Any) -> Real:
    """x sigmoid(x w), with the positive w = sqrt(8/pi) (1 + 0.044715 x^2)."""
    cubic = out.add(1, out.div(out.mul(44715, out.mul(x, x)), 1000000))
    w = out.mul(out.sqrt(out.div(8, back.const_pi())), cubic)
    near, far = (out, back) if x > 0 else (back, out)
    return out.mul(x, _sigmoid(near.mul(x, w), near, far))


def _erfinv(x: float, out: Any, back: Any) -> Real:
    """Newton's method, until erf shows that a point just beside the iterate is a bound.

    erf is concave for positive arguments, so the iteration converges. The 64 extra bits cover
    the condition number, which is below 2^53.
    """
    if x < 0:
        return out.minus(_erfinv(-x, back, out))
    side = 1 if out.round == gmpy2.RoundUp else -1
    work, _ = _directed(out.precision + 64)
    slope = work.div(work.sqrt(work.const_pi()), 2)
    root = x if x < 1e-3 else -statistics.NormalDist().inv_cdf((1 - x) / 2) * math.sqrt(0.5)
    while True:
        step = work.mul(work.sub(x, work.erf(root)), work.mul(slope, work.exp(work.square(root))))
        root = work.add(root, step)
        if gmpy2.get_exp(step) < gmpy2.get_exp(root) - out.precision // 2 or step.is_zero():
            bound = out.add(root, work.div_2exp(work.mul(side, root), out.precision - 8))
            excess = work.sub(work.erf(bound), x)
            if not excess.is_zero() and excess.is_signed() == (side < 0):
                return bound


# Name -> its bound, and its values where the bound does not apply.
_COMPOSITES: dict[str, tuple[Callable[[float, Any, Any], Real], dict[float, float]]] = {
    "sigmoid": (_sigmoid, {-math.inf: 0.0, 0.0: 0.5, math.inf: 1.0}),
    "silu": (_silu, {-math.inf: -0.0, math.inf: math.inf}),
    "gelu": (_gelu, {-math.inf: -0.0, math.inf: math.inf}),
    "gelu_tanh": (_gelu_tanh, {-math.inf: -0.0, math.inf: math.inf}),
    "erfinv": (_erfinv, {-1.0: -math.inf, 1.0: math.inf}),
}
