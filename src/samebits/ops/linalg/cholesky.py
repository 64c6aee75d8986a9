"""Cholesky factors and their systems."""

from typing import Any

from torch import Tensor

from samebits.ops.define.declare import formula
from samebits.ops.define.partials import derivative
from samebits.ops.linalg.arguments import report
from samebits.primitives import linalg


@formula("linalg_cholesky_ex")
def cholesky_ex(
    a: Tensor, *, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    """Column by column in float64: each entry is one sum, then a root or a quotient."""
    factor, info = linalg.cholesky(a, upper)
    if check_errors:
        report(info, "torch.linalg.cholesky_ex")
    return factor, info


@formula("cholesky")
def cholesky(a: Tensor, upper: bool = False) -> Tensor:
    """As `linalg_cholesky_ex`."""
    if not a.numel():
        return a.new_empty(a.shape)
    factor, info = cholesky_ex(a, upper=upper)
    report(info, "cholesky")
    return factor


@formula("cholesky_solve", "_cholesky_solve_helper")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    """Two substitutions in float64."""
    return linalg.cholesky_solve(factor, b, upper)


def _solve_gradient(grad: Tensor, factor: Tensor, x: Tensor, upper: bool, wanted: Any) -> Any:
    """As if both triangles of the factor were read."""
    for_b = grad.cholesky_solve(factor, upper)
    if not wanted[1]:
        return for_b, None
    half = for_b @ x.mH
    whole = half + half.mH
    return for_b, -(factor @ whole if upper else whole @ factor)


def _solve_tangent(db: Tensor, dfactor: Tensor, factor: Tensor, x: Tensor, upper: bool) -> Tensor:
    half = dfactor.mH @ factor if upper else dfactor @ factor.mH
    return (db - (half + half.mH) @ x).cholesky_solve(factor, upper)


derivative("cholesky_solve", "b factor; upper -> x", _solve_gradient, _solve_tangent)


@formula("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    """X^H X, where X is the inverse of L by substitution, in float64."""
    inverse, info = linalg.cholesky_inverse(factor, upper)
    report(info, "cholesky_inverse")
    return inverse
