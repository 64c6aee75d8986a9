"""Sums, products and quotients, element by element."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import FAST_PATHS, exact, fast_paths, formula, require
from samebits.ops.define.pointwise import Coefficient, pointwise, real_function
from samebits.ops.elementwise.integers import dividing
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, copysign, floor, fma, fmod, trunc, where
from samebits.primitives.fast_paths import INTEGERS, of_formula, of_int64

Operand = Tensor | float


@pointwise
def _add(x: Value, y: Value) -> Value:
    return x + y


@pointwise
def _subtract(x: Value, y: Value) -> Value:
    return x - y


def _scaled_sum(x: Value, y: Value, alpha: Coefficient) -> Value:
    return fma(alpha, y, x)


_add_scaled = pointwise(_scaled_sum)


@exact("add.Tensor", "add.Scalar")
@fast_paths(
    of_int64("+"),
    *FAST_PATHS[_add],
    # An fma rounds straight to 16 bits, and a sum goes through float32.
    of_formula(Formula(_scaled_sum), ["x", "y", "alpha"], {}, unless_last_is_one=True),
)
def add(x: Operand, y: Operand, alpha: float = 1, *, out: Tensor | None = None) -> Any:
    """x + alpha * y."""
    require(
        type(alpha) is not bool or _is_bool(x), "Boolean alpha only supported for Boolean results"
    )
    return _add(x, y, out=out) if alpha == 1 else _add_scaled(x, y, alpha, out=out)


@exact("sub.Tensor", "sub.Scalar")
@fast_paths(
    of_formula(Formula(lambda x, y: x - y), ["x", "y"], {}, takes_bools=False),
    of_int64("-"),
    INTEGERS,
)
def sub(x: Operand, y: Operand, alpha: float = 1, *, out: Tensor | None = None) -> Any:
    """x - alpha * y."""
    require(not (_is_bool(x) or _is_bool(y) or _is_bool(alpha)), "cannot subtract with a bool")
    if alpha == 1:
        return _subtract(x, y, out=out)
    return _add_scaled(x, y, -alpha if alpha else -(alpha * 1.0), out=out)


@exact("rsub.Tensor", "rsub.Scalar")
@fast_paths(of_formula(Formula(lambda x, y: y - x), ["x", "y"], {}, takes_bools=False), INTEGERS)
def rsub(x: Operand, y: Operand, alpha: float = 1, *, out: Tensor | None = None) -> Any:
    """y - alpha * x."""
    return sub(y, x, alpha, out=out)


def _is_bool(x: Any) -> bool:
    return getattr(x, "dtype", type(x)) in (torch.bool, bool)


@exact("mul.Tensor", "mul.Scalar")
@fast_paths(of_int64("*"))
@pointwise
def mul(x: Value, y: Value) -> Value:
    """x * y."""
    return x * y


@exact("div.Tensor", "div.Scalar")
@real_function
def div(x: Value, y: Value) -> Value:
    """x / y."""
    return x / y


@exact("reciprocal")
@real_function
def reciprocal(x: Value) -> Value:
    """1 / x."""
    return 1 / x


@exact("fmod.Tensor", "fmod.Scalar")
@dividing(torch.fmod)
@pointwise
def fmod_(x: Value, y: Value) -> Value:
    """The remainder with the sign of x."""
    return fmod(x, y)


def _has_wrong_sign(rest: Value, y: Value) -> Value:
    return (rest != 0) & ((rest < 0) != (y < 0))


@exact("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
@fast_paths(of_int64("%"))
@dividing(torch.remainder)
@pointwise
def remainder(x: Value, y: Value) -> Value:
    """The remainder with the sign of y; a zero has the sign of x."""
    rest = fmod(x, y)
    return where(_has_wrong_sign(rest, y), rest + y, rest)


@formula("floor_divide", "floor_divide.Scalar")
@fast_paths(of_int64("//"))
@dividing(torch.floor_divide)
@pointwise
def floor_divide(x: Value, y: Value) -> Value:
    """(x - fmod(x, y)) / y, less 1 if the signs differ, to the nearest integer, as in Python."""
    rest = fmod(x, y)
    quotient = (x - rest) / y - _has_wrong_sign(rest, y)
    whole = floor(quotient)
    whole = where(quotient == 0, copysign(0, x / y), whole + (quotient - whole > 0.5))
    return where(y == 0, x / y, whole)


@dividing(lambda x, y: torch.div(x, y, rounding_mode="trunc"))
@pointwise
def _trunc_divide(x: Value, y: Value) -> Value:
    return trunc(x / y)


@formula("div.Tensor_mode", "div.Scalar_mode")
def div_rounded(
    x: Operand, y: Operand, *, rounding_mode: str | None, out: Tensor | None = None
) -> Any:
    """x / y; with "trunc", that rounded quotient truncated; with "floor", `floor_divide`."""
    return {None: div, "trunc": _trunc_divide, "floor": floor_divide}[rounding_mode](x, y, out=out)


@formula("addcmul")
@pointwise
def addcmul(x: Value, a: Value, b: Value, value: Coefficient = 1) -> Value:
    """fma(value * a, b, x)."""
    return fma(value * a, b, x)


@formula("addcdiv")
@pointwise
def addcdiv(x: Value, a: Value, b: Value, value: Coefficient = 1) -> Value:
    """fma(value, a / b, x)."""
    return fma(value, a / b, x)


def lerp_steps(start: Value, end: Value, weight: Coefficient) -> Value:
    near_start = abs(weight) < 0.5
    return fma(where(near_start, weight, weight - 1), end - start, where(near_start, start, end))


_lerp = pointwise(lerp_steps)


@formula("lerp.Scalar", "lerp.Tensor")
def lerp(start: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Any:
    """fma(w, end - start, start) if |w| < 1/2, and else fma(w - 1, end - start, end)."""
    tensors = [x for x in (end, weight) if isinstance(x, Tensor) and (x.ndim or x is end)]
    require(all(x.dtype is start.dtype for x in tensors), "lerp expected equal dtypes")
    return _lerp(start, end, weight, out=out)
