"""The elementary functions of a complex argument, in float64.

The sign of a zero picks the side of a branch cut. The inverse functions take Kahan's forms, from
"Branch cuts for complex elementary functions" (1987).
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.complex.arithmetic import ONE, argument, modulus, mul
from samebits.ops.complex.parts import (
    Complex,
    choose,
    complex_pointwise,
    is_finite,
    sum_of_products,
)
from samebits.ops.define.declare import formula
from samebits.ops.elementwise.functions import LN2, LOG2_E
from samebits.primitives import expression as real
from samebits.primitives.expression import Value, copysign, fma, function, where

Function = Callable[[Complex], Complex]

_LOG10_E = 0.4342944819032518
_LARGEST_EXPONENT = 709  # exp is finite up to here
_HUGE = 2.0**500  # squares are finite up to here


def _elementary(name: str) -> Callable[[Function], Function]:
    def declare(definition: Function) -> Function:
        formula(name, on="complex")(complex_pointwise(definition))
        return definition

    return declare


def _times(a: Value, b: Value) -> Value:
    """a * b, in which a zero wins over an infinity or NaN."""
    return where((a == 0) | (b == 0), copysign(0, a) * copysign(1, b), a * b)


def _rotated(z: Complex, along: Value, across: Value, excess: Value) -> Complex:
    """(along cos y, across sin y) * excess, the last factor being what would have overflowed."""
    re, im = _times(along, real.cos(z.im)), _times(across, real.sin(z.im))
    # A factor that has only underflowed to zero does not hide a NaN.
    excess = where(is_finite(z.re) & (z.re != 0) & ~is_finite(z.im), math.nan, excess)
    re, im = (where(real.isnan(excess) & (z.im != 0), excess, part) for part in (re, im))
    is_unbounded = (excess == math.inf) & ~is_finite(z.im) & ~is_finite(z.re)
    return Complex(where(is_unbounded, along * excess, _times(re, excess)), _times(im, excess))


def _excess(x: Value) -> Value:
    return real.exp(real.maximum(x - _LARGEST_EXPONENT, 0))


@_elementary("exp")
def exp(z: Complex) -> Complex:
    """exp(x) (cos y, sin y) in float64, with exp(x) in two factors where it would overflow."""
    size = real.exp(real.minimum(z.re, _LARGEST_EXPONENT))
    return _rotated(z, size, size, _excess(z.re))


@_elementary("exp2")
def exp2(z: Complex) -> Complex:
    """exp2(x) (cos t, sin t) for t = y log(2), in float64."""
    size, excess = real.exp2(real.minimum(z.re, 1023)), real.exp2(real.maximum(z.re - 1023, 0))
    return _rotated(Complex(z.re, z.im * LN2), size, size, excess)


@_elementary("expm1")
def expm1(z: Complex) -> Complex:
    """exp(z) - 1 in float64; for |x| < 1 its real part is expm1(x) cos y - 2 sin(y/2)^2."""
    whole, sine = exp(z), real.sin(0.5 * z.im)
    near = fma(real.expm1(z.re), real.cos(z.im), -2 * sine * sine)
    return Complex(where(abs(z.re) < 1, near, whole.re - 1), whole.im)


def _hyperbolic(x: Value) -> tuple[Value, Value, Value]:
    capped = real.clamp(x, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    return function("sinh", capped), function("cosh", capped), _excess(abs(x))


@_elementary("sinh")
def sinh(z: Complex) -> Complex:
    """(sinh x cos y, cosh x sin y), in float64."""
    odd, even, excess = _hyperbolic(z.re)
    return _rotated(z, odd, even, excess)


@_elementary("cosh")
def cosh(z: Complex) -> Complex:
    """(cosh x cos y, sinh x sin y), in float64."""
    odd, even, excess = _hyperbolic(z.re)
    return _rotated(z, even, odd, excess)


@_elementary("tanh")
def tanh(z: Complex) -> Complex:
    """(b sinh x cosh x, tan y) / (1 + b sinh(x)^2) for b = 1 + tan(y)^2, in float64."""
    odd, even, _ = _hyperbolic(z.re)
    t = function("tan", z.im)
    b = fma(t, t, 1)
    divisor = fma(b * odd, odd, 1)
    near = Complex(where(z.re == 0, z.re, b * odd * even / divisor), where(t == 0, t, t / divisor))
    far = Complex(copysign(1, z.re), _times(4 * t / b, real.exp(-2 * abs(z.re))))
    is_far = (abs(z.re) > 22) & (is_finite(z.im) | ~is_finite(z.re))
    return choose(is_far, far, near)  # from 22 on, 1 - tanh |x| is below 2^-62


@_elementary("sin")
def sin(z: Complex) -> Complex:
    """sinh(iz) / i."""
    return sinh(z.times_i()).over_i()


@_elementary("cos")
def cos(z: Complex) -> Complex:
    """cosh(iz)."""
    return cosh(z.times_i())


@_elementary("tan")
def tan(z: Complex) -> Complex:
    """tanh(iz) / i."""
    return tanh(z.times_i()).over_i()


def _log_modulus(z: Complex) -> Value:
    large, small = z.size(), real.minimum(abs(z.re), abs(z.im))
    first, second = large * large, small * small
    near = ((first - 1) + second) + (fma(large, large, -first) + fma(small, small, -second))
    shift = where(large > _HUGE, -64, where(large < 1 / _HUGE, 64, 0))
    far = fma(-shift, LN2, real.log(modulus(z * real.exp2(shift))))
    return where((large > 0.5) & (large < 2), 0.5 * real.log1p(near), far)


@_elementary("log")
def log(z: Complex) -> Complex:
    """(log |z|, atan2(y, x)) in float64; near the unit circle, log1p(x^2 + y^2 - 1) / 2."""
    return Complex(_log_modulus(z), argument(z))


@_elementary("log2")
def log2(z: Complex) -> Complex:
    """log(z) * log2(e)."""
    return log(z) * LOG2_E


@_elementary("log10")
def log10(z: Complex) -> Complex:
    """log(z) * log10(e)."""
    return log(z) * _LOG10_E


@_elementary("log1p")
def log1p(z: Complex) -> Complex:
    """log(1 + z) in float64; near 0 its real part is log1p(2x + x^2 + y^2) / 2."""
    whole = log(z + 1)
    near = 0.5 * real.log1p(fma(z.re, z.re, fma(z.im, z.im, 2 * z.re)))
    return Complex(where(z.size() < 0.5, near, whole.re), whole.im)


@_elementary("sqrt")
def sqrt(z: Complex) -> Complex:
    """t = sqrt((|x| + |z|) / 2) and |y| / 2t, in float64, scaled so as not to overflow."""
    scale = where(z.size() > _HUGE, 0.5, where(z.size() < 1 / _HUGE, 2.0**64, 1))
    scaled = z * (scale * scale)
    large = real.sqrt(0.5 * (abs(scaled.re) + modulus(scaled))) / scale
    small = where(large == 0, 0, abs(z.im) / (2 * large))
    re, im = where(z.re < 0, small, large), where(z.re < 0, large, small)
    return choose(abs(z.im) == math.inf, Complex(abs(z.im), z.im), Complex(re, copysign(im, z.im)))


@_elementary("rsqrt")
def rsqrt(z: Complex) -> Complex:
    """1 / sqrt(z), in float64."""
    return ONE / sqrt(z)


def _is_huge(z: Complex) -> Value:
    return (abs(z.re) > _HUGE) | (abs(z.im) > _HUGE)


def _arcs(z: Complex) -> tuple[Value, Value, Value]:
    """The real parts of asin(z) and acos(z), and the imaginary part of asin(z)."""
    a, b, is_huge = sqrt(-z + 1), sqrt(z + 1), _is_huge(z)
    height = function("asinh", sum_of_products(a.re, b.im, -a.im, b.re))
    base = where(is_huge, abs(z.im), sum_of_products(a.re, b.re, -a.im, b.im))
    arccosine = where(is_huge, function("atan2", base, z.re), 2 * function("atan2", a.re, b.re))
    return (
        where(z.re == 0, z.re, function("atan2", z.re, base)),
        where(z.re == 0, math.pi / 2, arccosine),
        copysign(where(is_huge, _log_modulus(z) + LN2, height), z.im),
    )


def _swapped(z: Complex) -> Complex:
    return Complex(z.im, z.re)


@_elementary("asin")
def asin(z: Complex) -> Complex:
    """Kahan's form in sqrt(1 - z) and sqrt(1 + z), in float64."""
    arcsine, _, height = _arcs(z)
    return Complex(arcsine, height)


@_elementary("acos")
def acos(z: Complex) -> Complex:
    """Kahan's form in sqrt(1 - z) and sqrt(1 + z), in float64."""
    _, arccosine, height = _arcs(z)
    return Complex(arccosine, -height)


@_elementary("asinh")
def asinh(z: Complex) -> Complex:
    """asin(iz) / i."""
    return _swapped(asin(_swapped(z)))


@_elementary("acosh")
def acosh(z: Complex) -> Complex:
    """i acos(z) or its negative, whichever has a positive real part."""
    _, arccosine, height = _arcs(z)
    return Complex(abs(height), copysign(arccosine, z.im))


@_elementary("atanh")
def atanh(z: Complex) -> Complex:
    """(log1p(4x / |1 - z|^2) / 4, atan2(2y, 1 - |z|^2) / 2) for x >= 0, in float64."""
    x, y = abs(z.re), z.im
    re = 0.25 * real.log1p(4 * x / fma(1 - x, 1 - x, y * y))
    re = where((x == 1) & (abs(y) < 1 / _HUGE), 0.5 * (LN2 - real.log(abs(y))), re)
    im = 0.5 * function("atan2", 2 * y, sum_of_products(1 - x, 1 + x, -y, y))
    size = modulus(z * 0.5)
    far = Complex(
        where(size == math.inf, 0, 0.25 * x / size / size),
        where(real.isnan(size), size, where(real.isnan(y), y, copysign(math.pi / 2, y))),
    )
    result = choose(_is_huge(z), far, Complex(where(x == 0, 0, re), im))
    return Complex(copysign(result.re, z.re), result.im)


@_elementary("atan")
def atan(z: Complex) -> Complex:
    """atanh(iz) / i."""
    return _swapped(atanh(_swapped(z)))


@_elementary("sigmoid")
def sigmoid(z: Complex) -> Complex:
    """1 / (1 + exp(-z)), or for x < 0, exp(z) / (1 + exp(z)), in float64."""
    decay = exp(choose(z.re < 0, z, -z))
    return choose(z.re < 0, decay, ONE) / (decay + 1)


@_elementary("silu")
def silu(z: Complex) -> Complex:
    """z * sigmoid(z), in float64."""
    return z * sigmoid(z)


@_elementary("sinc")
def sinc(z: Complex) -> Complex:
    """sin(pi z) / (pi z), in float64; 1 at 0."""
    return choose(z.size() == 0, ONE, sin(z * math.pi) / (z * math.pi))


@formula("logaddexp", on="complex")
@complex_pointwise
def logaddexp(z: Complex, w: Complex) -> Complex:
    """a + log1p(exp(b - a)) in float64, where a has the larger real part."""
    high, low = choose(z.re < w.re, w, z), choose(z.re < w.re, z, w)
    gap = Complex(where(z.re == w.re, 0, low.re - high.re), low.im - high.im)
    return high + log1p(exp(gap))


def _power(z: Complex, w: Complex) -> Complex:
    zero = Complex(real.as_value(0), real.as_value(0))
    return choose(w.size() == 0, ONE, choose((z.size() == 0) & (w.re > 0), zero, exp(w * log(z))))


def _integer_power(z: Complex, n: int) -> Complex:
    if abs(n) > 64:
        return _power(z, ONE * n)
    if n <= 1:
        return z if n == 1 else ONE if n == 0 else _integer_power(ONE / z, -n)
    root = _integer_power(z, n // 2)
    return root * root * z if n % 2 else root * root


@functools.lru_cache(maxsize=64)
def _integer_power_op(n: int) -> Callable[..., Tensor]:
    return complex_pointwise(lambda z, _: _integer_power(z, n))


_power_op = complex_pointwise(_power)


@formula("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar", on="complex")
def pow_(z: Any, w: Any) -> Tensor:
    """exp(w log z) in float64. A scalar w of 1/2 or -1/2 takes a root, and a whole one up to 64
    takes products."""
    if not isinstance(w, Tensor) and w.imag == 0:
        if w == 2 and z.is_complex():
            return mul(z, z)
        if float(w.real).is_integer():
            return _integer_power_op(int(w.real))(z, w)
        if abs(w) == 0.5 and z.is_complex():
            return torch.sqrt(z) if w.real > 0 else torch.rsqrt(z)
    return _power_op(z, w)
