"""Products of many factors, taken from left to right in float64, so that ones change nothing."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.ops.define.axes import (
    as_rows,
    from_rows,
    is_integer_work,
    read_as,
    reduced_dims,
    reduced_shape,
    scan,
    wrap_dim,
)
from samebits.ops.define.declare import Defer, formula
from samebits.primitives import products
from samebits.primitives.backend import for_widening
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, is_integral

Dtype = torch.dtype | None


def widened(x: Tensor) -> Tensor:
    return for_widening(x)[0].to(torch.complex128 if x.is_complex() else torch.float64)


def _running_product(x: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return products.running(x, dim, dtype) if x.ndim else x.to(dtype, copy=True)


@formula("cumprod")
def cumprod(x: Tensor, dim: int, *, dtype: Dtype = None, out: Tensor | None = None) -> Any:
    """Multiplied from left to right in float64. `dtype` casts the factors first."""
    return scan(torch.cumprod, _running_product, x, dim, dtype, out)


@formula("prod", "prod.dim_int")
def prod(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Dtype = None
) -> Tensor | Defer:
    """Multiplied from left to right in float64. `dtype` casts the factors first."""
    if is_integer_work(x, dtype):
        return Defer()
    dtype, dims = dtype or x.dtype, reduced_dims(x, None if dim is None else [dim])
    rows, axis = as_rows(read_as(x, dtype), dims)
    if is_integral(dtype) or not x.numel():
        with bypass():
            return from_rows(rows.prod(axis, dtype=dtype), x, dims, keepdim)
    result = products.running(rows, axis % rows.ndim, dtype, only_last=True)
    return result.view(reduced_shape(x, dims, keepdim))


@formula("prod", "prod.dim_int", on="autograd")
def differentiable_prod(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Dtype = None
) -> Tensor | Defer:
    """The end of `cumprod`, whose derivative needs no division and no special case for zeros."""
    dtype = dtype or x.dtype
    if is_integral(x.dtype) or is_integral(dtype) or x.layout != torch.strided or not x.numel():
        return Defer()
    if not (x.requires_grad and torch.is_grad_enabled()) and forward_ad.unpack_dual(x)[1] is None:
        return Defer()
    dims = reduced_dims(x, None if dim is None else [dim])
    # `cumprod` and its gradient widen by themselves, but its tangent is made from its result.
    is_rounded_once = x.dtype is dtype and forward_ad._current_level < 0
    rows, axis = as_rows(x if is_rounded_once else widened(read_as(x, dtype)), dims)
    result = rows.cumprod(axis).select(axis, -1).to(x.device, dtype, copy=True)
    return from_rows(result, x, dims, keepdim)


def _moved_up(x: Tensor, filler: int) -> Tensor:
    return torch.cat([x[1:], torch.full_like(x[:1], filler)])


def _horner(terms: Tensor, factors: Tensor) -> Tensor:
    """s[i] = terms[i] + factors[i] * s[i + 1] along the first dimension, by aligned pairs."""
    count = len(terms)
    if count == 1:
        return terms
    if count % 2:
        terms = torch.cat([terms, torch.zeros_like(terms[:1])])
        factors = torch.cat([factors, torch.ones_like(factors[:1])])
    even = _horner(terms[::2] + factors[::2] * terms[1::2], factors[::2] * factors[1::2])
    odd = terms[1::2] + factors[1::2] * _moved_up(even, 0)
    return torch.stack([even, odd], 1).flatten(0, 1)[:count]


@formula("cumprod_backward", on="autograd")
def cumprod_backward(grad: Tensor, x: Tensor, dim: int, result: Tensor) -> Tensor:
    """prod(x[:i]) * s[i] in float64, with s[i] = grad[i] + x[i + 1] * s[i + 1] solved by pairs."""
    if x.numel() <= 1 or x.shape[dim] == 1:
        return grad
    factors = widened(x).conj().movedim(dim, 0)
    before = torch.cat([torch.ones_like(factors[:1]), factors[:-1]]).cumprod(0)
    after = _horner(widened(grad).movedim(dim, 0), _moved_up(factors, 1))
    return (before * after).movedim(0, dim).to(grad.device, grad.dtype)


@formula("cumprod_backward")
def cumprod_backward_without_graph(grad: Tensor, x: Tensor, dim: int, result: Tensor) -> Tensor:
    """prod(x[:i]) * s[i] in float64, with s[i] = grad[i] + x[i + 1] * s[i + 1] solved by pairs."""
    is_regular = grad.dtype in FLOATS and x.dtype in FLOATS and grad.shape == x.shape
    if not is_regular or x.numel() <= 1 or x.shape[dim] == 1:
        return cumprod_backward(grad, x, dim, result)
    return products.gradient(grad, x, wrap_dim(dim, x.ndim))
