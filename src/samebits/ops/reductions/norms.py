"""Vector norms."""

import math

import torch
from torch import Tensor

from samebits.ops.define.axes import Dims, as_rows, count, from_rows, reduced_dims
from samebits.ops.define.declare import exact, formula, require
from samebits.primitives import sums
from samebits.primitives.dtypes import is_integral, scalar, working_dtype
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import Value, function, power, row_max, row_sum, where

Dtype = torch.dtype | None

_largest = Formula(lambda x: row_max(abs(x)))
_smallest = Formula(lambda x: abs(row_max(-abs(x))))
_modulus = Formula(lambda real, imaginary: function("hypot", real, imaginary))
_power = Formula(lambda x, p: power(abs(x), p))


@Formula
def _scaled_power_sum(x: Value, *, p: float) -> tuple[Value, Value]:
    """The dominant term becomes 1, so that no power overflows and not all of them underflow.

    Powers below 1 narrow the range by themselves, and a quotient that left it would still count.
    """
    dominant = abs(row_max(abs(x) if p > 0 else -abs(x)))
    scale = where((dominant > 0) & (dominant < math.inf) & float(abs(p) >= 1), dominant, 1)
    return row_sum(power(abs(x) / scale, p)), scale


@wide_formula
def _scaled_root(total: Value, scale: Value, *, p: float) -> Value:
    return power(total, 1 / p) * scale


def _magnitudes(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Real numbers whose sizes are those of x, for a result of the real `dtype`."""
    return _modulus(x.real, x.imag, dtype=working_dtype(dtype)) if x.is_complex() else x


def p_norm(x: Tensor, p: float, dims: list[int], keepdim: bool, dtype: torch.dtype) -> Tensor:
    """The norm over sorted dimensions, rounded to a real dtype."""
    if p == 2 and x.is_complex():
        parts = sums.norm(torch.view_as_real(x), [*dims, -1], 2, keepdim=keepdim, dtype=dtype)
        return parts.squeeze(-1) if keepdim else parts
    if p == 0:
        return (x != 0).sum(dims, keepdim).to(dtype)
    x = _magnitudes(x, dtype)
    if p in (1, 2):
        return sums.norm(x, dims, p, keepdim=keepdim, dtype=dtype)
    if not count(x, dims):
        require(0 < p < math.inf, f"cannot compute the {p} norm of nothing: it has no identity")
        return sums.total(x, dims, keepdim=keepdim, dtype=dtype)
    rows, axis = as_rows(x, dims)
    if math.isinf(p):
        result = (_largest if p > 0 else _smallest)(rows, dim=axis, dtype=dtype)
    else:
        p = scalar(p, dtype)
        total, scale = _scaled_power_sum.given(p=p)(rows, dim=axis, dtype=working_dtype(dtype))
        result = _scaled_root.given(p=p)(total, scale, dtype=dtype)
    return from_rows(result, x, dims, keepdim)


def _real_dtype(x: Tensor, dtype: Dtype, out: Tensor | None) -> torch.dtype:
    require(not is_integral(x.dtype), "expected a floating point or complex tensor")
    if dtype is None:
        return x.dtype.to_real()
    if out is not None and x.is_complex():  # the dtype may be that of `out`
        dtype = dtype.to_complex()
    require(
        dtype.is_complex == x.is_complex() and torch.promote_types(x.dtype, dtype) is dtype,
        f"the input's dtype {x.dtype} should be convertible without narrowing to {dtype}",
    )
    return dtype.to_real()


@exact("linalg_vector_norm")
def vector_norm(
    x: Tensor,
    p: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Dtype = None,
    out: Tensor | None = None,
) -> Tensor:
    """Orders 0, 1, 2 and infinity are exact; complex moduli are rounded first, except for order 2.
    Other orders are the formula m * sum((|x| / m)^p)^(1/p), with the root and the product in
    float64, where m is the dominant |x|, or 1 if |p| < 1.
    """
    require(not isinstance(p, complex), "expected a real order")
    return p_norm(x, p, reduced_dims(x, dim), keepdim, _real_dtype(x, dtype, out))


@exact("norm.Scalar", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype")
def norm(
    x: Tensor, p: float | None = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Dtype = None
) -> Tensor:
    """`linalg_vector_norm`."""
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype=dtype)


@formula("linalg__powsum")
def power_sum(
    x: Tensor, p: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Dtype = None
) -> Tensor:
    """sum(|x|^p); exact for p = 1 and p = 2."""
    dims, dtype = reduced_dims(x, dim), _real_dtype(x, dtype, None)
    x = _magnitudes(x, dtype)
    if p == 1:
        return sums.norm(x, dims, 1, keepdim=keepdim, dtype=dtype)
    if p == 2:
        return sums.dot(x, x, dims, keepdim=keepdim, dtype=dtype)
    terms = _power(x, p, dtype=working_dtype(dtype))
    return sums.total(terms, dims, keepdim=keepdim, dtype=dtype)


formula.composed("dist", "The norm of the rounded difference.")


@Formula
def _shrink(x: Value, size: Value, limit: Value) -> Value:
    return x * where(size > limit, limit / (size + 1e-7), 1)


@formula("renorm")
def renorm(x: Tensor, p: float, dim: int, limit: float) -> Tensor:
    """x * (maxnorm / (norm + 1e-7)) in the slices whose norm exceeds maxnorm."""
    require(p > 0 and limit >= 0, "renorm expected a positive order and a maxnorm of at least 0")
    require(x.ndim > 1, "renorm expected at least 2 dimensions")
    dtype, kept = _real_dtype(x, None, None), reduced_dims(x, [dim])
    size = p_norm(x, p, [d for d in range(x.ndim) if d not in kept], True, working_dtype(dtype))
    if x.is_complex():
        return torch.complex(*(_shrink(v, size, limit, dtype=dtype) for v in (x.real, x.imag)))
    return _shrink(x, size, limit, dtype=dtype)
