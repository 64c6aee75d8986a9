"""Sums, means and variances."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import (
    Dims,
    as_rows,
    by_parts,
    count,
    from_rows,
    is_integer_work,
    read_as,
    reduced_dims,
)
from samebits.ops.define.declare import Defer, exact, fast_paths, formula, require
from samebits.ops.define.derivatives import is_differentiated
from samebits.ops.define.partials import derivative
from samebits.primitives import sums
from samebits.primitives.backend import for_widening
from samebits.primitives.dtypes import FLOATS, is_integral
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import Value, exp, log, row_max, row_sum, sqrt, where
from samebits.primitives.fast_paths import COUNT, INTEGERS

Dtype = torch.dtype | None


def _total(x: Tensor, dims: list[int], keepdim: bool, dtype: torch.dtype, divisor: int) -> Tensor:
    def total(parts: Tensor) -> Tensor:
        return sums.total(parts, dims, keepdim=keepdim, dtype=dtype.to_real(), divisor=divisor)

    return by_parts(total, read_as(x, dtype))


@exact("sum", "sum.dim_IntList")
@fast_paths(COUNT, INTEGERS)
def sum_(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Dtype = None
) -> Tensor | Defer:
    """The sum. `dtype` casts the terms first."""
    if x.dtype in FLOATS and (dtype is None or dtype is x.dtype):
        return sums.total(x, dim or range(x.ndim), keepdim=keepdim)
    if is_integer_work(x, dtype):
        return Defer()
    dtype = dtype or x.dtype
    if is_integral(dtype):
        return x.to(dtype).sum(dim, keepdim, dtype=dtype)
    return _total(x, reduced_dims(x, dim), keepdim, dtype, 1)


_without_nan = Formula(lambda x: where(x == x, x, 0))


@exact("nansum")
def nansum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Dtype = None) -> Any:
    """The sum of the terms that are not NaN."""
    require(not x.is_complex(), "nansum does not support complex inputs")
    if x.dtype in FLOATS:
        x = _without_nan(x)
    elif x.is_floating_point():
        x = x.masked_fill(x.isnan(), 0)
    return sum_(x, dim, keepdim, dtype=dtype)


@exact("mean", "mean.dim")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Dtype = None) -> Tensor:
    """The sum over the count. `dtype` casts the terms first."""
    dtype, dims = dtype or x.dtype, reduced_dims(x, dim)
    if dtype is x.dtype and dtype in FLOATS:
        return sums.total(x, dims, keepdim=keepdim, divisor=count(x, dims))
    require(not is_integral(dtype), "mean expected a floating-point or complex dtype")
    return _total(x, dims, keepdim, dtype, count(x, dims))


def _mean_gradient(grad: Tensor, shape: torch.Size, dim: Dims, keepdim: bool) -> Tensor:
    dims = sorted(d % len(shape) for d in dim) if dim and shape else []
    for d in () if keepdim else dims:
        grad = grad.unsqueeze(d)
    return grad.expand(shape) / math.prod([shape[d] for d in dims] or shape)


derivative(
    "mean",
    "x; dtype",
    lambda grad, shape: _mean_gradient(grad, shape, None, False),
    lambda dx, dtype: dx.mean(dtype=dtype),
)
derivative(
    "mean.dim",
    "x; dim keepdim dtype",
    _mean_gradient,
    lambda dx, dim, keepdim, dtype: dx.mean(dim, keepdim, dtype=dtype),
)


@formula("nanmean", on="autograd")
def nanmean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Dtype = None
) -> Tensor | Defer:
    """`nansum` over the count, both in float64."""
    dtype = dtype or x.dtype
    if x.dtype not in FLOATS or dtype not in FLOATS:
        return Defer()
    terms, counted = for_widening(read_as(x, dtype), x == x)
    total = terms.nansum(dim, keepdim, dtype=torch.float64)
    return (total / counted.sum(dim, keepdim)).to(x.device, dtype)


@exact("trace")
def trace(x: Tensor) -> Any:
    """The sum of the diagonal."""
    require(x.ndim == 2, "trace expected a matrix")
    return sum_(x.diagonal())


def _trace_gradient(grad: Tensor, shape: torch.Size) -> Tensor:
    rows, columns = shape
    zeros = torch.zeros(rows * columns, dtype=grad.dtype, device=grad.device)
    diagonal = torch.arange(0, min(shape) * (columns + 1), columns + 1, device=grad.device)
    return zeros.index_fill(0, diagonal, grad).view(shape)


derivative("trace", "x", _trace_gradient, lambda dx: dx.trace())


@wide_formula
def _joint_variance(real: Value, imaginary: Value) -> Value:
    return real + imaginary


@wide_formula
def _joint_deviation(real: Value, imaginary: Value) -> Value:
    return sqrt(real + imaginary)


def _spread(
    x: Tensor,
    dim: Dims,
    correction: float | None,
    keepdim: bool,
    root: bool,
    out: Tensor | None = None,
) -> Tensor:
    require(not is_integral(x.dtype), "std and var only support floating point and complex dtypes")
    dims = reduced_dims(x, dim)
    correction = 1 if correction is None else correction
    if count(x, dims) <= correction:
        warnings.warn(
            f"{'std' if root else 'var'}(): degrees of freedom is <= 0. The correction should be "
            "less than the number of elements reduced.",
            stacklevel=2,
        )
    dtype = out.dtype if out is not None and out.dtype in FLOATS else x.dtype.to_real()
    if not x.is_complex():
        x = read_as(x, dtype)
        return sums.variance(x, dims, correction, root=root, keepdim=keepdim, dtype=dtype)
    parts = (
        sums.variance(part, dims, correction, keepdim=keepdim, dtype=torch.float64)
        for part in (x.real, x.imag)
    )
    return (_joint_deviation if root else _joint_variance)(*parts, dtype=dtype)


@exact("var.correction")
def var(
    x: Tensor,
    dim: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """sum((x - mean)^2) / (n - correction). Those of complex parts are added in float64."""
    return _spread(x, dim, correction, keepdim, root=False, out=out)


@exact("std.correction")
def std(
    x: Tensor,
    dim: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The square root of the exact variance. Those of complex parts are added in float64."""
    return _spread(x, dim, correction, keepdim, root=True, out=out)


@exact("var_mean.correction")
def var_mean(
    x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    return _spread(x, dim, correction, keepdim, root=False), mean(x, dim, keepdim)


@exact("std_mean.correction")
def std_mean(
    x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    return _spread(x, dim, correction, keepdim, root=True), mean(x, dim, keepdim)


def _with_mean(spread: Any) -> Any:
    def both(
        x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
    ) -> Any:
        """The derivatives of the two ops."""
        if not is_differentiated(x):
            return Defer()
        x = x.view_as(x)  # so that their gradients are added to each other first
        return spread(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)

    return both


exact("var_mean.correction", on="autograd")(_with_mean(torch.var))
exact("std_mean.correction", on="autograd")(_with_mean(torch.std))


@Formula
def _logsumexp(x: Value) -> Value:
    top = row_max(x)
    shift = where(abs(top) == math.inf, 0, top)
    return log(row_sum(exp(x - shift))) + shift


@formula("logsumexp")
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(x - m))) + m, where m is the largest real part, or 0 if that is infinite."""
    dims = reduced_dims(x, dim)
    rows, axis = as_rows(x.to(torch.get_default_dtype()) if is_integral(x.dtype) else x, dims)
    if not x.is_complex():
        return from_rows(_logsumexp(rows, dim=axis), x, dims, keepdim)
    shift = rows.real.amax(axis, keepdim=True) if rows.numel() else rows.real.sum(axis, True)
    shift = shift.masked_fill(shift.isinf(), 0)
    return from_rows((rows - shift).exp().sum(axis, keepdim=True).log() + shift, x, dims, keepdim)
