"""The matrix exponential."""

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.linalg.arguments import DTYPES
from samebits.primitives import linalg


@formula("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    """In float64: halved until its 1-norm is below 1, summed to degree 19, and squared back."""
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2], "expected square matrices")
    require(a.is_floating_point() or a.is_complex(), "expected floating-point matrices")
    if a.shape[-1] <= 1:
        return a.exp()
    if a.dtype in DTYPES:
        return linalg.matrix_exp(a)
    wide = a.to(torch.complex128 if a.is_complex() else torch.float64)
    return linalg.matrix_exp(wide).to(a.dtype)
