"""Gaussian elimination with partial pivoting, and its systems."""

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require, untouched
from samebits.ops.linalg.arguments import (
    DTYPES,
    is_vector,
    report,
)
from samebits.primitives import linalg
from samebits.primitives.dtypes import HALVES


@formula("linalg_lu_factor_ex")
def lu_factor_ex(
    a: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Gaussian elimination in float64; the pivot is the column's first largest entry."""
    require(pivot or a.is_cuda, "LU without pivoting is not implemented on the CPU")
    lu, pivots, info = linalg.lu_factor(a, pivot)
    if check_errors:
        report(info, "torch.linalg.lu_factor_ex")
    return lu, pivots, info


@untouched("lu_unpack")
def lu_unpack(
    lu: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, ...]:
    """Copies the triangles, and writes the row exchanges as a matrix."""
    require(lu.ndim >= 2, "expected a matrix or a batch of matrices")
    if lu.dtype in HALVES:
        parts = lu_unpack(lu.float(), pivots, unpack_data, unpack_pivots)
        return tuple(x.to(lu.dtype) for x in parts)
    if lu.dtype not in DTYPES:
        raise NotImplementedError
    if unpack_pivots:
        fits = pivots.shape == (*lu.shape[:-2], min(lu.shape[-2:]))
        require(fits, "the pivots do not fit the factors")
    else:
        pivots = lu.new_empty(0, dtype=torch.int32)
    return linalg.lu_unpack(lu, pivots, unpack_data, unpack_pivots)


@formula("linalg_lu")
def lu_(a: Tensor, *, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """`linalg_lu_factor_ex`, unpacked."""
    return linalg.lu_unpack(*lu_factor_ex(a, pivot=pivot)[:2], True, pivot)


@formula("linalg_lu_solve")
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """Two substitutions in float64."""
    require(lu.dtype is b.dtype, "expected matrices of one dtype")
    require(pivots.shape == lu.shape[:-1], "the pivots do not fit the factors")
    return linalg.lu_solve(lu, pivots, b, left, adjoint)


def _solve_for_several(a: Tensor, b: Tensor, left: bool) -> linalg.Quadruple:
    """`linalg.solve` where a broadcasts, with one factorisation of each of its matrices."""
    require(a.dtype is b.dtype, "expected matrices of one dtype")
    lu, pivots, info = linalg.lu_factor(a, unrounded=True)
    return linalg.lu_solve(lu, pivots, b, left, False), lu.to(a.dtype), pivots, info


@formula("_linalg_solve_ex")
def solve_ex(
    a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`linalg_lu_factor_ex` and two substitutions, all in float64."""
    vector = is_vector(b, a)
    require(left or not vector, "a vector can only be solved for on the left")
    b = b.unsqueeze(-1) if vector else b
    is_one_each = b.ndim == 2 or a.shape[:-2] == b.shape[:-2]
    x, lu, pivots, info = (linalg.solve if is_one_each else _solve_for_several)(a, b, left)
    if check_errors:
        report(info, "torch.linalg.solve_ex")
    return x.squeeze(-1) if vector else x, lu, pivots, info


@formula("linalg_inv_ex")
def inv_ex(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """`linalg.solve` for the identity, in float64."""
    inverse, info = linalg.inv(a)
    if check_errors:
        report(info, "linalg.inv_ex")
    return inverse, info
