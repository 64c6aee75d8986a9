"""The elementary functions, and short formulas over them."""

import math
from typing import Any

from torch import Tensor

from samebits.ops.define.declare import exact, formula
from samebits.ops.define.partials import derivative, differentiate_each
from samebits.ops.define.pointwise import pointwise, real_function, wide_real_function
from samebits.primitives.expression import (
    Value,
    exp,
    exp2,
    fma,
    function,
    isnan,
    log,
    log1p,
    maximum,
    nearest,
    sin,
    sqrt,
    where,
)

LN2, LOG2_E = 0.6931471805599453, 1.4426950408889634


def _declare(op: str, name: str, definition: str) -> None:
    def evaluate(x: Value) -> Value:
        return function(name, x)

    evaluate.__doc__ = definition
    exact(op)(real_function(evaluate))


for _name in (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("erf", "erfc", "erfinv", "digamma"),
):
    _declare(_name, _name, f"{_name}(x).")
for _name in ("j0", "j1", "y0", "y1"):
    _declare(f"special_bessel_{_name}", _name, f"The Bessel function {_name.upper()}(x).")
_declare("rsqrt", "rsqrt", "1 / sqrt(x).")
_declare("sigmoid", "sigmoid", "1 / (1 + exp(-x)).")
_declare("lgamma", "lgamma", "log(|gamma(x)|).")

_LOG_TEN = 2.3025850929940455  # one ulp below the nearest, as in PyTorch 2.13
derivative("log10", "x", lambda grad, x: grad / (x.conj() * _LOG_TEN))
differentiate_each("log10")


@exact("sqrt")
@real_function
def sqrt_(x: Value) -> Value:
    """sqrt(x)."""
    # Rounding a root to 2p + 2 bits or more, and then to p, is the same as rounding it once.
    return sqrt(x)


@exact("atan2")
@real_function
def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y)."""
    return function("atan2", y, x)


def _atan2_gradient(grad: Tensor, y: Tensor, x: Tensor, wanted: Any) -> Any:
    """0 at the origin."""
    square = y * y + x * x
    scale = square.reciprocal().masked_fill(square == 0, 0)
    return wanted[0] and grad * x * scale, wanted[1] and grad * -y * scale


derivative(
    "atan2",
    "y x",
    _atan2_gradient,
    lambda dy, dx, y, x: (-y * dx + x * dy) / (y.pow(2) + x.pow(2)),
)


@exact("hypot")
@pointwise
def hypot(x: Value, y: Value) -> Value:
    """sqrt(x^2 + y^2)."""
    return function("hypot", x, y)


@exact("angle")
@real_function
def angle(x: Value) -> Value:
    """pi for a negative x, and else 0."""
    return where(x < 0, math.pi, where(isnan(x), x, 0))


def _times_logarithm(x: Value, y: Value, logarithm: Value) -> Value:
    return where((x == 0) & ~isnan(y), 0, x * logarithm)


@formula("xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other")
@real_function
def xlogy(x: Value, y: Value) -> Value:
    """x * log(y), or 0 where x is 0 and y is a number."""
    return _times_logarithm(x, y, log(y))


@formula("special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar")
@real_function
def xlog1py(x: Value, y: Value) -> Value:
    """x * log1p(y), or 0 where x is 0 and y is a number."""
    return _times_logarithm(x, y, log1p(y))


@formula("special_entr")
@real_function
def entr(x: Value) -> Value:
    """-x * log(x); 0 at 0, and -inf below."""
    return where(x < 0, -math.inf, where(x == 0, 0, -x * log(x)))


def _gap(x: Value, y: Value) -> Value:
    """-|x - y|, which is 0 for equal infinities."""
    return where(x == y, 0, -abs(x - y))


@formula("logaddexp")
@pointwise
def logaddexp(x: Value, y: Value) -> Value:
    """max(x, y) + log1p(exp(-|x - y|))."""
    return maximum(x, y) + log1p(exp(_gap(x, y)))


@formula("logaddexp2")
@pointwise
def logaddexp2(x: Value, y: Value) -> Value:
    """fma(log1p(exp2(-|x - y|)), log2(e), max(x, y))."""
    return fma(log1p(exp2(_gap(x, y))), LOG2_E, maximum(x, y))


def sin_pi(x: Value) -> Value:
    """sin(pi x), after an exact reduction of x to [-1/2, 1/2]."""
    whole = nearest(x)
    rest = x - whole
    return sin(math.pi * where(nearest(whole * 0.5) * 2 == whole, rest, -rest))


@formula("sinc")
@wide_real_function
def sinc(x: Value) -> Value:
    """sin(pi r) / (pi x) in float64, with x reduced exactly to r in [-1/2, 1/2]; 1 at 0."""
    return where(x == 0, 1, sin_pi(x) / (math.pi * x) + 0)


@formula("deg2rad")
@wide_real_function
def deg2rad(x: Value) -> Value:
    """x * (pi / 180), in float64."""
    return x * (math.pi / 180)


@formula("rad2deg")
@wide_real_function
def rad2deg(x: Value) -> Value:
    """x * (180 / pi), in float64."""
    return x * (180 / math.pi)
