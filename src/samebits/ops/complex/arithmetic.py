"""Complex sums, products and quotients. The real ops see each call first, and check it."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.complex.parts import Complex, choose, complex_dtype, complex_pointwise, is_plain
from samebits.ops.define.declare import exact, formula, require
from samebits.ops.define.pointwise import wide_pointwise
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import (
    Value,
    as_value,
    complex_product,
    cos,
    function,
    sin,
    where,
)

ONE = Complex(as_value(1), as_value(0))


def _part_by_part(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Tensor]:
    general, interleaved = complex_pointwise(combine, wide=False), Formula(combine)

    def op(x: Any, y: Any) -> Tensor:
        if isinstance(x, Tensor) and isinstance(y, Tensor) and x.dtype is y.dtype:
            return torch.view_as_complex(interleaved(torch.view_as_real(x), torch.view_as_real(y)))
        return general(x, y)

    return op


_add, _subtract = _part_by_part(operator.add), _part_by_part(operator.sub)
_add_scaled = complex_pointwise(lambda x, y, alpha: x + alpha * y, promoting=2)
_subtract_scaled = complex_pointwise(lambda x, y, alpha: x - alpha * y, promoting=2)


@formula("add.Tensor", "add.Scalar", on="complex")
def add(x: Any, y: Any, alpha: complex = 1) -> Tensor:
    """Part by part; with alpha, x + alpha * y in float64."""
    return _add(x, y) if alpha == 1 else _add_scaled(x, y, alpha)


@formula("sub.Tensor", "sub.Scalar", on="complex")
def sub(x: Any, y: Any, alpha: complex = 1) -> Tensor:
    """Part by part; with alpha, x - alpha * y in float64."""
    return _subtract(x, y) if alpha == 1 else _subtract_scaled(x, y, alpha)


@formula("rsub.Tensor", "rsub.Scalar", on="complex")
def rsub(x: Any, y: Any, alpha: complex = 1) -> Tensor:
    """sub(y, x, alpha)."""
    return sub(y, x, alpha)


_multiply = complex_pointwise(lambda x, y: x * y)
_multiply_pairs = Formula(complex_product)


@complex_pointwise
def _multiply_narrow(x: Complex, y: Complex) -> Complex:
    """The same bits, where the products are exact in float64."""
    return Complex(x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re)


def _has_pairs(z: Any, dtype: torch.dtype) -> bool:
    if isinstance(z, Tensor):
        return z.dtype is dtype and is_plain(z)
    return isinstance(z, (float, complex))


def _pairs(z: Tensor | complex) -> Tensor:
    if isinstance(z, Tensor):
        return torch.view_as_real(z.resolve_conj())
    return torch.tensor([z.real, z.imag], dtype=torch.float64, device="cpu")


@formula("mul.Tensor", "mul.Scalar", on="complex")
def mul(x: Any, y: Any) -> Tensor:
    """(ac - bd, ad + bc) in float64, with the rounding errors of the products added back."""
    dtype = complex_dtype((x, y))
    if dtype is not torch.complex32 and all(_has_pairs(z, dtype) for z in (x, y)):
        return torch.view_as_complex(
            _multiply_pairs(_pairs(x), _pairs(y), dtype=dtype.to_real(), dim=-1)
        )
    return (_multiply if dtype is torch.complex128 else _multiply_narrow)(x, y)


_divide, _divide_by_real = complex_pointwise(operator.truediv), complex_pointwise(Complex.over_real)


@formula("div.Tensor", "div.Scalar", on="complex")
def div(x: Any, y: Any) -> Tensor:
    """x conj(y) / |y|^2 in float64, scaled so as not to overflow; by a real y, part by part."""
    is_complex = y.is_complex() if isinstance(y, Tensor) else isinstance(y, complex)
    return (_divide if is_complex else _divide_by_real)(x, y)


@formula("div.Tensor_mode", "div.Scalar_mode", on="complex")
def div_rounded(x: Any, y: Any, *, rounding_mode: str | None) -> Tensor:
    """As `div`."""
    require(rounding_mode is None, "a complex quotient cannot be rounded to an integer")
    return div(x, y)


@formula("reciprocal", on="complex")
@complex_pointwise
def reciprocal(z: Complex) -> Complex:
    """div(1, z)."""
    return ONE / z


_addcmul = complex_pointwise(lambda x, a, b, value: x + value * a * b, promoting=3)
_addcdiv = complex_pointwise(lambda x, a, b, value: x + value * (a / b), promoting=3)


@formula("addcmul", on="complex")
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: complex = 1) -> Tensor:
    """x + value * a * b, in float64."""
    return _addcmul(x, a, b, value)


@formula("addcdiv", on="complex")
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: complex = 1) -> Tensor:
    """x + value * (a / b), in float64."""
    return _addcdiv(x, a, b, value)


def _interpolate(start: Complex, end: Complex, weight: Complex) -> Complex:
    near_start = weight.re * weight.re + weight.im * weight.im < 0.25
    return choose(near_start, start, end) + choose(near_start, weight, weight + -1) * (end - start)


_lerp = complex_pointwise(_interpolate, promoting=2)


@formula("lerp.Scalar", "lerp.Tensor", on="complex")
def lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    """start + w (end - start) if |w| < 1/2, and else end + (w - 1) (end - start), in float64."""
    return _lerp(start, end, weight)


def modulus(z: Complex) -> Value:
    return function("hypot", z.re, z.im)


def argument(z: Complex) -> Value:
    """atan2(im, re)."""
    return function("atan2", z.im, z.re)


_modulus = complex_pointwise(modulus, wide=False)


@exact("abs", on="complex")
def abs_(z: Tensor, *, out: Tensor | None = None) -> Tensor:
    """hypot(re, im)."""
    require(out is not z, "In-place abs is not supported for complex tensors.")
    return _modulus(z)


exact("angle", on="complex")(complex_pointwise(argument, wide=False))


@formula("sgn", on="complex")
@complex_pointwise
def sgn(z: Complex) -> Complex:
    """z / |z| in float64, scaled so as not to overflow; 0 at 0."""
    z = z * where(z.size() > 1, 0.5, 2.0**100)
    size = modulus(z)
    return Complex(where(size == 0, 0, z.re / size), where(size == 0, 0, z.im / size))


@wide_pointwise
def _cartesian(radius: Value, angle: Value) -> tuple[Value, Value]:
    return radius * cos(angle), radius * sin(angle)


@formula("polar")
def polar(radius: Tensor, angle: Tensor) -> Tensor:
    """(r cos(angle), r sin(angle)), in float64."""
    require(
        radius.dtype is angle.dtype and angle.dtype in (torch.float32, torch.float64),
        "polar needs two float32 or two float64 tensors",
    )
    return torch.complex(*_cartesian(radius, angle))


@exact("nan_to_num", on="complex")
def nan_to_num(z: Tensor, *fills: float | None) -> Tensor:
    """Part by part."""
    return torch.view_as_complex(torch.view_as_real(z).nan_to_num(*fills))


@formula("sigmoid_backward", on="complex")
@complex_pointwise
def sigmoid_backward(grad: Complex, y: Complex) -> Complex:
    """grad * conj((1 - y) * y), in float64."""
    return grad * ((ONE - y) * y).conj()


@formula("tanh_backward", on="complex")
@complex_pointwise
def tanh_backward(grad: Complex, y: Complex) -> Complex:
    """grad * conj((1 - y) * (1 + y)), in float64."""
    return grad * ((ONE - y) * (ONE + y)).conj()
