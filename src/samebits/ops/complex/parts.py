"""Complex values in formulas, and the ops that such formulas make."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.primitives.dtypes import result_type
from samebits.primitives.elementwise import Formula, promoted
from samebits.primitives.expression import Real, Value, as_value, copysign, fma, maximum, where

_WORTH_WRITING_IN_PLACE = 1 << 10  # elements


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def sum_of_products(a: Value, b: Value, c: Value, d: Value) -> Value:
    """a b + c d, with the rounding errors of both products added back.

    It is symmetric in the two products, so complex products commute and z conj(z) is real.
    """
    first, second = a * b, c * d
    error = fma(a, b, -first) + fma(c, d, -second)
    total = first + second
    return where(is_finite(error) & (error != 0), total + error, total)


@dataclasses.dataclass(frozen=True)
class Complex:
    re: Value
    im: Value

    def __add__(self, other: Complex | Real) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.re + other.re, self.im + other.im)
        return Complex(self.re + other, self.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __mul__(self, other: Complex | Real) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.re * other, self.im * other)
        return Complex(
            sum_of_products(self.re, other.re, -self.im, other.im),
            sum_of_products(self.re, other.im, self.im, other.re),
        )

    def __truediv__(self, other: Complex) -> Complex:
        # With the larger parts scaled into [2^-474, 2^424], no product that matters leaves the
        # range. Each scale is applied as a square, since their ratio can be 2^1200.
        top_scale, bottom_scale = _root_of_scale(self), _root_of_scale(other)
        top = self * (top_scale * top_scale)
        bottom = other * (bottom_scale * bottom_scale)
        is_infinite = other.size() == math.inf
        bottom = choose(is_infinite, _direction_of_infinity(other), bottom)
        undo = where(is_infinite, 0, bottom_scale / top_scale)
        norm = fma(bottom.re, bottom.re, bottom.im * bottom.im)
        product = top * bottom.conj()
        general = Complex(product.re / norm, product.im / norm) * undo * undo
        return choose(other.im == 0, self.over_real(other), general)

    def over_real(self, other: Complex) -> Complex:
        """A real divisor rounds once. The zero terms give the zeros their usual signs."""
        zero = copysign(0, other.im) * copysign(1, other.re)
        divisor = other.re + 0
        return Complex(
            (self.re + copysign(0, self.im) * zero) / divisor,
            (self.im - copysign(0, self.re) * zero) / divisor,
        )

    def conj(self) -> Complex:
        return Complex(self.re, -self.im)

    def times_i(self) -> Complex:
        return Complex(-self.im, self.re)

    def over_i(self) -> Complex:
        return Complex(self.im, -self.re)

    def size(self) -> Value:
        """The magnitude of the larger part."""
        return maximum(abs(self.re), abs(self.im))


def choose(condition: Value, yes: Complex, no: Complex) -> Complex:
    return Complex(where(condition, yes.re, no.re), where(condition, yes.im, no.im))


def _root_of_scale(z: Complex) -> Value:
    return where(z.size() > 2.0**400, 2.0**-300, where(z.size() < 2.0**-400, 2.0**300, 1))


def _direction_of_infinity(z: Complex) -> Complex:
    return Complex(copysign(abs(z.re) == math.inf, z.re), copysign(abs(z.im) == math.inf, z.im))


def _parts(x: Any) -> tuple[Any, ...]:
    if not isinstance(x, Tensor):
        return (x.real, x.imag) if isinstance(x, complex) else (x, 0.0)
    return torch.view_as_real(x.resolve_conj()).unbind(-1) if x.is_complex() else (x, 0.0)


def complex_dtype(operands: Any) -> torch.dtype:
    dtype = result_type(operands)
    if not dtype.is_complex:
        raise NotImplementedError("a complex coefficient for real operands")
    return dtype


def is_plain(x: Tensor) -> bool:
    """Whether an op of such tensors has a contiguous result, which the CPU writes."""
    return x.is_cpu and x.is_contiguous()


def _contiguous_result(operands: tuple[Any, ...], part: torch.dtype) -> Tensor | None:
    """A tensor for the kernel to write both parts into, where that pays."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    largest = max(tensors, key=Tensor.numel)
    if largest.numel() < _WORTH_WRITING_IN_PLACE or not all(map(is_plain, tensors)):
        return None
    return largest.new_empty(largest.shape, dtype=part.to_complex())


def complex_pointwise(
    formula: Callable[..., Any], *, promoting: int | None = None, wide: bool = True
) -> Callable[..., Tensor]:
    """The op of a formula of `Complex` values, with a `Complex` or a real result.

    A real operand gets +0 as its imaginary part. The first `promoting` operands decide the dtype,
    by default all. A `wide` formula works in float64.
    """

    def traced(*parts: Value) -> Any:
        result = formula(*map(Complex, parts[::2], parts[1::2]))
        return (result.re, result.im) if isinstance(result, Complex) else result

    kernel = Formula(traced, wide=wide)

    @functools.cache
    def is_complex(count: int) -> bool:
        return isinstance(traced(*[as_value(0)] * count), tuple)

    @functools.wraps(formula)
    def op(*operands: Any) -> Tensor:
        dtype = complex_dtype(operands[:promoting]).to_real()
        parts = tuple(part for x in operands for part in _parts(x))
        whole = _contiguous_result(operands, dtype) if is_complex(len(parts)) else None
        out = None if whole is None else _parts(whole)
        result = kernel(*promoted(parts, dtype), dtype=dtype, out=out)
        if whole is not None and out and result[0] is out[0]:
            return whole
        return torch.complex(*result) if isinstance(result, tuple) else result

    return op
