"""Gaussian elimination with partial pivoting, and its systems."""

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require, untouched
from samebits.ops.linalg import field
from samebits.ops.linalg.arguments import (
    is_vector,
    report,
    require_matrices,
    require_square,
    require_system,
    with_batch,
)
from samebits.ops.linalg.field import by_columns, by_rows, diagonal, residual
from samebits.ops.linalg.triangular import substitute
from samebits.primitives.bypass import bypass
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, fma, where

_PANEL = 32

# A difference below this share of its first term is taken for the multiplier's rounding error,
# and set to zero, so that a small singular matrix is found singular. For float64 the share is the
# bound on that error; for float32 it allows for 128 of them, and is still far below the data's ulp.
_NOISE = {torch.float64: float.fromhex("0x1p-53"), torch.float32: float.fromhex("0x1p-46")}


def _denoised(difference: Value, term: Value, noise: Value) -> Value:
    return where(abs(difference) < noise * abs(term), 0, difference)


_denoise = Formula(_denoised)
_eliminate_real = Formula(lambda a, x, y, noise: _denoised(fma(-x, y, a), a, noise))


def _eliminate(block: Tensor, column: Tensor, row: Tensor, noise: float) -> None:
    if block.is_complex():
        parts = field.pairs(block)
        _denoise(field.pairs(residual(block, column, row)), parts, noise, out=parts)
    else:
        _eliminate_real(block, column.clone(), row.clone(), noise, out=block)


def _multipliers(column: Tensor, pivot: Tensor) -> Tensor:
    divisor = pivot.masked_fill(pivot == 0, 1)  # the column is then zero, or `info` tells
    quotients = field.divide(column, divisor)
    if column.is_complex():  # z / z can miss 1 by an ulp
        quotients.masked_fill_((column == divisor) & divisor.isfinite(), 1)
    return quotients


def _swap_rows(a: Tensor, row: int, others: Tensor) -> None:
    """Exchanges a row of each matrix with the one that `others`, of shape (..., 1), names."""
    index = others.unsqueeze(-1).expand(*a.shape[:-2], 1, a.shape[-1])
    with bypass():  # moves values, each to a position of its own
        own, theirs = a.narrow(-2, row, 1), a.gather(-2, index)
        a.scatter_(-2, index, own.clone())
        own.copy_(theirs)


def factor(a: Tensor, exchanges: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """L and U in one matrix of the working precision, the pivots, and `info`.

    What earlier panels take from an entry is one exact sum. Inside a panel the columns are
    eliminated one at a time, so that equal rows stay equal and cancel exactly.
    """
    lu, noise = by_rows(a), _NOISE[a.dtype.to_real()]
    size = min(a.shape[-2:])
    pivots = a.new_empty((*a.shape[:-2], size), dtype=torch.int32)
    for start in range(0, size, _PANEL):
        end = min(start + _PANEL, size)
        panel = lu[..., start:, start:end]
        panel.copy_(residual(panel, lu[..., start:, :start], lu[..., :start, start:end]))
        for j in range(start, end):
            candidates = lu[..., j : None if exchanges else j + 1, j]
            chosen = field.first_largest(field.taxicab(candidates)) + j
            pivots.narrow(-1, j, 1).copy_(chosen)
            if j + 1 == a.shape[-2]:
                break
            _swap_rows(lu, j, chosen)
            pivot, column = lu[..., j : j + 1, j : j + 1], lu[..., j + 1 :, j : j + 1]
            column.copy_(_multipliers(column, pivot))
            _eliminate(
                lu[..., j + 1 :, j + 1 : end], column, lu[..., j : j + 1, j + 1 : end], noise
            )
        if end < a.shape[-1]:
            rows = lu[..., start:end, end:]
            rest = residual(rows, lu[..., start:end, :start], lu[..., :start, end:])
            rows.copy_(substitute(lu[..., start:end, start:end], rest, upper=False, unit=True))
    return lu, pivots + 1, field.first_true(diagonal(lu) == 0)


def _row_order(pivots: Tensor, rows: int) -> Tensor:
    """Row i of L U is row order[i] of the matrix."""
    require(pivots.dtype is torch.int32, "expected pivots of dtype int32")
    require(((pivots >= 1) & (pivots <= rows)).all(), f"expected pivots from 1 to {rows}")
    orders = []
    for swaps in pivots.reshape(pivots.shape[:-1].numel(), pivots.shape[-1]).tolist():
        order = list(range(rows))
        for i, other in enumerate(swaps):
            order[i], order[other - 1] = order[other - 1], order[i]
        orders.append(order)
    return pivots.new_tensor(orders, dtype=torch.int64).view(*pivots.shape[:-1], rows)


def _solve(lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool = False) -> Tensor:
    """The solution in the dtype of b, with PyTorch's strides."""
    if not left:
        return by_rows(_solve(lu, pivots, b.mH, True, not adjoint).mH, b.dtype)
    b = with_batch(b, lu)
    order = _row_order(pivots, lu.shape[-1]).unsqueeze(-1).expand(b.shape)
    if not adjoint:
        x = substitute(lu, b.gather(-2, order), upper=False, unit=True)
        return by_columns(substitute(lu, x, upper=True), b.dtype)
    x = substitute(lu.mH, substitute(lu.mH, b, upper=False), upper=True, unit=True)
    with bypass():  # a permutation
        x = torch.empty_like(x).scatter_(-2, order, x)
    return by_columns(x, b.dtype)


@formula("linalg_lu_factor_ex")
def lu_factor_ex(
    a: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Gaussian elimination in float64; the pivot is the column's first largest entry."""
    require_matrices(a)
    require(pivot or a.is_cuda, "LU without pivoting is not implemented on the CPU")
    lu, pivots, info = factor(a, pivot)
    if check_errors:
        report(info, "torch.linalg.lu_factor_ex")
    return by_columns(lu, a.dtype), pivots, info


@untouched("lu_unpack")
def lu_unpack(
    lu: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Copies the triangles, and writes the row exchanges as a matrix."""
    require(lu.ndim >= 2, "expected a matrix or a batch of matrices")
    rows, size = lu.shape[-2], min(lu.shape[-2:])
    permutation, lower, upper = (lu.new_empty(0) for _ in range(3))
    if unpack_pivots:
        require(pivots.shape == (*lu.shape[:-2], size), "the pivots do not fit the factors")
        is_one = field.counting(lu, rows).unsqueeze(-1) == _row_order(pivots, rows).unsqueeze(-2)
        permutation = by_rows(is_one, lu.dtype)
    if unpack_data:
        lower, upper = lu[..., :size].tril(-1).contiguous(), lu[..., :size, :].triu().contiguous()
        diagonal(lower).fill_(1)
    return permutation, lower, upper


@formula("linalg_lu")
def lu_(a: Tensor, *, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """`linalg_lu_factor_ex`, unpacked."""
    return lu_unpack(*lu_factor_ex(a, pivot=pivot)[:2], unpack_pivots=pivot)


@formula("linalg_lu_solve")
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """Two substitutions in float64."""
    require_system(lu, b, left)
    require(pivots.shape == lu.shape[:-1], "the pivots do not fit the factors")
    return _solve(lu, pivots, b, left, adjoint)


@formula("_linalg_solve_ex")
def solve_ex(
    a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`linalg_lu_factor_ex` and two substitutions, all in float64."""
    vector = is_vector(b, a)
    require(left or not vector, "a vector can only be solved for on the left")
    b = b.unsqueeze(-1) if vector else b
    require_system(a, b, left)
    lu, pivots, info = factor(a)
    if check_errors:
        report(info, "torch.linalg.solve_ex")
    x = _solve(lu, pivots, b, left)
    return x.squeeze(-1) if vector else x, by_columns(lu, a.dtype), pivots, info


@formula("linalg_inv_ex")
def inv_ex(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """`linalg.solve` for the identity, in float64."""
    require_square(a)
    ones = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
    inverse, _, _, info = solve_ex(a, ones.expand(a.shape))
    if check_errors:
        report(info, "linalg.inv_ex")
    return inverse, info
