"""Symmetric indefinite factors in LAPACK's packing."""

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.linalg.arguments import report
from samebits.primitives import linalg


@formula("linalg_ldl_factor_ex")
def ldl_factor_ex(
    a: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Symmetric elimination in float64, with Bunch and Kaufman's pivots."""
    packed, pivots, info = linalg.ldl_factor(a, hermitian)
    if check_errors:
        report(info, "torch.linalg.ldl_factor_ex")
    return packed, pivots, info


@formula("linalg_ldl_solve")
def ldl_solve(packed: Tensor, pivots: Tensor, b: Tensor, *, hermitian: bool = False) -> Tensor:
    """Substitution through L, D and the transpose of L, in float64."""
    require(packed.ndim >= 2, "expected a matrix or a batch of matrices")
    require(pivots.shape == packed.shape[:-1], "the pivots do not fit the factors")
    require(not pivots.is_floating_point() and not pivots.is_complex(), "expected integer pivots")
    if pivots.dtype is not torch.int32:  # an invalid one must not wrap around into the range
        beyond = packed.shape[-1] + 1
        pivots = pivots.long().clamp(-beyond, beyond).int()
    return linalg.ldl_solve(packed, pivots, b, hermitian)
