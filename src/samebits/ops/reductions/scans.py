"""Running sums."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import by_parts, scan, wrap_dim
from samebits.ops.define.declare import exact, formula, require
from samebits.primitives import sums
from samebits.primitives.dtypes import is_integral
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import Value, exp, fma, log, maximum, where

Dtype = torch.dtype | None


def _running_total(x: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    terms, real = x if x.ndim else x.view(1), dtype.to_real()
    result = by_parts(lambda parts: sums.running_total(parts, dim, dtype=real), terms)
    return result if x.ndim else result.view(())


@exact("cumsum")
def cumsum(x: Tensor, dim: int, *, dtype: Dtype = None, out: Tensor | None = None) -> Any:
    """Every partial sum. `dtype` casts the terms first."""
    return scan(torch.cumsum, _running_total, x, dim, dtype, out)


@Formula
def _merge(top: Value, total: Value, next_top: Value, next_total: Value) -> tuple[Value, Value]:
    """total * exp(top) + next_total * exp(next_top), in the same form."""
    shrink = where(top == next_top, 1, exp(-abs(top - next_top)))
    merged = where(top < next_top, fma(total, shrink, next_total), fma(next_total, shrink, total))
    return maximum(top, next_top), merged


def _running_exponentials(top: Tensor, total: Tensor) -> None:
    """Scans the first dimension in place and in linear time, by a tree of aligned pairs."""
    count = len(top)
    if count < 2:
        return
    early, late = slice(0, count - 1, 2), slice(1, count, 2)
    top[late], total[late] = _merge(top[early], total[early], top[late], total[late])
    _running_exponentials(top[late], total[late])
    early, late = slice(1, count - 1, 2), slice(2, count, 2)
    top[late], total[late] = _merge(top[early], total[early], top[late], total[late])


@wide_formula
def _logarithm(top: Value, total: Value) -> Value:
    return top + log(total)


def _log_running_total(x: Tensor) -> Tensor:
    if not x.is_complex():
        top = x.to(torch.float64, copy=True)
        total = torch.ones_like(top)
        _running_exponentials(top, total)
        return _logarithm(top, total, dtype=x.dtype)
    angle = x.imag.double()
    top = torch.stack([x.real.double()] * 2, -1)
    total = torch.stack([angle.cos(), angle.sin()], -1)
    _running_exponentials(top, total)
    result = torch.view_as_complex(total.contiguous()).log()
    return torch.complex(result.real + top[..., 0], result.imag).to(x.dtype)


@formula("logcumsumexp", "_logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """m + log(s) in float64, where pairs (largest m, sum s of exp(x - m)) merge in a binary tree.
    Terms of -inf take no position in the tree. A complex logarithm is the principal one.
    """
    require(not is_integral(x.dtype), "expected a floating point or complex tensor")
    dim = wrap_dim(dim, x.ndim)
    if not x.ndim:
        return logcumsumexp(x[None], 0).squeeze(0)
    terms = x.movedim(dim, 0)
    absent = terms.real == -math.inf
    if absent.any():
        packed = _log_running_total(terms.gather(0, absent.argsort(dim=0, stable=True)))
        seen = (~absent).cumsum(0)
        result = torch.where(seen > 0, packed.gather(0, (seen - 1).clamp_min(0)), terms)
    else:
        result = _log_running_total(terms)
    return result.movedim(0, dim).contiguous()
