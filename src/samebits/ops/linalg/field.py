"""The arithmetic of the factorisations, on real and complex tensors alike."""

import math

import torch
from torch import Tensor

from samebits.primitives import sums
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import Value, isnan, maximum, row_max, where

_EXPONENT_FIELD = 0x7FF << 52
_SMALLEST_NORMAL = float.fromhex("0x1p-1022")
_LOW, _HIGH = float.fromhex("0x1p-400"), float.fromhex("0x1p400")
_DOWN, _UP = float.fromhex("0x1p-700"), float.fromhex("0x1p700")


def wide_dtype(x: Tensor) -> torch.dtype:
    return torch.complex128 if x.is_complex() else torch.float64


def by_rows(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A contiguous copy, by default in the working precision."""
    return x.new_empty(x.shape, dtype=dtype or wide_dtype(x)).copy_(x)


def by_columns(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A column-major copy, by default in the working precision."""
    return by_rows(x.mT, dtype).mT


def identity(like: Tensor, rows: int, columns: int) -> Tensor:
    """Column-major identity matrices with the batch of `like`, in the working precision."""
    result = like.new_zeros((*like.shape[:-2], columns, rows), dtype=wide_dtype(like))
    diagonal(result).fill_(1)
    return result.mT


def diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def counting(like: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=like.device)


def mirrored(a: Tensor, hermitian: bool) -> Tensor:
    """The Hermitian, or else symmetric, matrices with the lower triangles of a."""
    position = counting(a, a.shape[-1])
    full = torch.where(position.unsqueeze(-1) >= position, a, a.mH if hermitian else a.mT)
    if hermitian and a.is_complex():
        diagonal(full).imag.zero_()
    return full


def pairs(x: Tensor) -> Tensor:
    """The real and imaginary parts of a complex tensor, along a new last dimension."""
    return torch.view_as_real(x.resolve_conj().resolve_neg())


def parts(x: Tensor) -> tuple[Tensor, Tensor | float]:
    if not x.is_complex():
        return x, 0.0
    real, imaginary = pairs(x).unbind(-1)
    return real, imaginary


def product(
    a: Tensor, b: Tensor, bias: Tensor | None = None, alpha: float = 1.0, beta: float = 1.0
) -> Tensor:
    """alpha * a @ b + beta * bias, each real or imaginary part one exact sum.

    The operands are all real or all complex.
    """
    if not a.is_complex():
        return sums.matmul(a, b, bias=bias, alpha=alpha, beta=beta)
    if a.numel() < b.numel():  # only the second factor is doubled in size
        return product(b.mT, a.mT, None if bias is None else bias.mT, alpha, beta).mT
    plain = pairs(b)
    times_i = torch.stack((-plain[..., 1], plain[..., 0]), -1)
    embedded = torch.stack((plain, times_i), -3).flatten(-2).flatten(-3, -2)
    if bias is not None:
        bias = pairs(bias).flatten(-2)
    result = sums.matmul(pairs(a).flatten(-2), embedded, bias=bias, alpha=alpha, beta=beta)
    return torch.view_as_complex(result.view(*result.shape[:-1], b.shape[-1], 2))


def residual(c: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """c - a @ b, rounded once; c itself if the product has no terms."""
    return product(a, b, c, -1.0) if a.shape[-1] else c


def safe_scale(size: Value) -> Value:
    """A power of two that brings a non-zero size to where its square is a normal float64."""
    return where(size < _LOW, _UP, where(size > _HIGH, _DOWN, 1))


_product, _quotient = Formula(lambda x, y: x * y), Formula(lambda x, y: x / y)
_taxicab = Formula(lambda a, b: abs(a) + abs(b))


def multiply(x: Tensor, y: Tensor) -> Tensor:
    """x * y, sparing real operands the way through the dispatcher."""
    return x * y if x.is_complex() or y.is_complex() else _product(x, y)


def divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_complex() or y.is_complex() else _quotient(x, y)


def taxicab(x: Tensor) -> Tensor:
    """|re| + |im|, by which LAPACK compares pivots."""
    return _taxicab(*parts(x))


_largest = Formula(lambda size: maximum(row_max(size), 0))


def largest(sizes: Tensor, dim: int = -1) -> Tensor:
    """The maximum of sizes along a dimension, which is kept. NaN wins, and none give 0."""
    return _largest(sizes, dim=dim)


@wide_formula
def _first_largest(size: Value, position: Value) -> Value:
    return -row_max(where((size == row_max(size)) | isnan(size), -position, -math.inf))


def first_largest(sizes: Tensor) -> Tensor:
    """The lowest index of a maximum along the last dimension, which is kept. NaN wins."""
    return _first_largest(sizes, counting(sizes, sizes.shape[-1]), dtype=torch.int64, dim=-1)


def first_true(flags: Tensor) -> Tensor:
    """LAPACK's `info`: the index of the first True in the last dimension, counted from 1, or 0."""
    flags = torch.cat((~flags.any(-1, keepdim=True), flags), -1)
    return first_largest(flags).squeeze(-1).to(torch.int32)


_usable = Formula(lambda power: where(power < math.inf, maximum(power, _SMALLEST_NORMAL), 1))


def binade(sizes: Tensor) -> Tensor:
    """The largest normal power of two up to a float64, or the smallest; 1 if it is not finite."""
    return _usable((sizes.view(torch.int64) & _EXPONENT_FIELD).view(torch.float64))


def exponent(powers: Tensor) -> Tensor:
    """The binary logarithms of normal powers of two, as integers."""
    return (powers.view(torch.int64) >> 52) - 1023


_larger_part = Formula(lambda a, b: maximum(abs(a), abs(b)))


def larger_part(x: Tensor) -> Tensor:
    """max(|re|, |im|), which cannot overflow."""
    return _larger_part(*parts(x))


def largest_entry(a: Tensor) -> Tensor:
    """The largest real or imaginary part of each matrix, as a 1 x 1 matrix."""
    return largest(largest(larger_part(a)), -2)
