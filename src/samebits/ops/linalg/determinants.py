"""Determinants, from the pivots of Gaussian elimination."""

from torch import Tensor

from samebits.ops.define.declare import formula
from samebits.primitives import linalg


@formula("_linalg_det")
def det(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The product of the pivots of LU in float64, pairwise, with the exponents kept apart."""
    return linalg.det(a)


@formula("_linalg_slogdet")
def slogdet(a: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The determinant's sign, and the sum of log|pivot| over the pivots of LU, in float64."""
    return linalg.slogdet(a)
