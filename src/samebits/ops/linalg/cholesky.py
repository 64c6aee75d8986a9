"""Cholesky factors and their systems."""

import math
from typing import Any

from torch import Tensor

from samebits.ops.define.declare import formula
from samebits.ops.define.partials import derivative
from samebits.ops.linalg import field
from samebits.ops.linalg.arguments import report, require_square, require_system
from samebits.ops.linalg.field import by_columns, by_rows, diagonal, first_true
from samebits.ops.linalg.triangular import substitute
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, sqrt, where


@Formula
def _root(pivot: Value) -> tuple[Value, Value]:
    """The diagonal entry, and the divisor of its column. A failed pivot stays, as in LAPACK."""
    return where(pivot > 0, sqrt(pivot), pivot), where(pivot > 0, sqrt(pivot), math.inf)


def _factor(a: Tensor) -> tuple[Tensor, Tensor]:
    lower = by_rows(a.tril())
    for j in range(a.shape[-1]):
        column = lower[..., j:, j : j + 1]
        rest = field.residual(column, lower[..., j:, :j], lower[..., j : j + 1, :j].mH)
        root, divisor = _root(field.parts(rest.narrow(-2, 0, 1))[0])
        column.copy_(field.divide(rest, divisor)).narrow(-2, 0, 1).copy_(root)
    return lower, first_true(~(field.parts(diagonal(lower))[0] > 0))


@formula("linalg_cholesky_ex")
def cholesky_ex(
    a: Tensor, *, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    """Column by column in float64: each entry is an exact residual, then a root or a quotient."""
    require_square(a)
    # The transpose of a Hermitian matrix is its conjugate, whose factor is the transpose of U.
    lower, info = _factor(a.mT if upper else a)
    if check_errors:
        report(info, "torch.linalg.cholesky_ex")
    return by_columns(lower.mT if upper else lower, a.dtype), info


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
    require_system(factor, b)
    lower = factor.mH if upper else factor
    return by_columns(substitute(lower.mH, substitute(lower, b, upper=False), upper=True), b.dtype)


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
    """The exact product X^H X, where X is the inverse of L by substitution, in float64."""
    require_square(factor)
    report(first_true(diagonal(factor) == 0), "cholesky_inverse")
    lower = factor.mH if upper else factor
    inverse = substitute(lower, field.identity(lower, *lower.shape[-2:]), upper=False)
    return by_columns(field.product(inverse.mH, inverse), factor.dtype)
