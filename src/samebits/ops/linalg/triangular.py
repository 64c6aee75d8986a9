"""Triangular systems."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula
from samebits.ops.define.partials import derivative
from samebits.ops.linalg.arguments import require_system, with_batch
from samebits.ops.linalg.field import by_columns, by_rows, diagonal, divide, residual


def substitute(
    a: Tensor,
    b: Tensor,
    *,
    upper: bool,
    unit: bool = False,
    finish: Callable[[Tensor, Tensor], Tensor] = divide,
) -> Tensor:
    """The x of a x = b in the working precision. Only the triangle named is read.

    Row i is finish(b[i] - sum of a[i, j] x[j], a[i, i]), with one rounding before `finish`.
    """
    b = with_batch(b, a)
    n = a.shape[-1]
    # The sums run along the longer contiguous direction: many right-hand sides, or else few.
    a, x = by_rows(a), by_rows(b) if b.shape[-1] >= 8 else by_columns(b)
    pivots = diagonal(a).unsqueeze(-1)
    for i in reversed(range(n)) if upper else range(n):
        known = (i + 1, n - i - 1) if upper else (0, i)
        row = x.narrow(-2, i, 1)
        rest = residual(row, a.narrow(-2, i, 1).narrow(-1, *known), x.narrow(-2, *known))
        row.copy_(rest if unit else finish(rest, pivots.narrow(-2, i, 1)))
    return x


@formula("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Substitution in float64: each unknown is an exact residual over the diagonal entry."""
    b = b.to(a.dtype)
    require_system(a, b, left)
    if left:
        return by_columns(substitute(a, b, upper=upper, unit=unitriangular), a.dtype)
    return by_columns(substitute(a.mT, b.mT, upper=not upper, unit=unitriangular).mT, a.dtype)


@formula("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    """As `linalg_solve_triangular`."""
    require_system(a, b)
    x = substitute(a.mT if transpose else a, b, upper=upper != transpose, unit=unitriangular)
    return by_columns(x, a.dtype), by_columns(with_batch(a, b), a.dtype)


def _solved(b: Tensor, a: Tensor, *options: bool) -> Tensor:
    return torch.ops.aten.triangular_solve(b, a, *options)[0]


def _part_read(a: Tensor, upper: bool, unit: bool) -> Tensor:
    return a.triu(int(unit)) if upper else a.tril(-int(unit))


def _gradient(
    grad_x: Any, grad_copy: Any, a: Tensor, x: Tensor, upper: bool, transpose: bool, unit: bool
) -> tuple[Tensor | None, Tensor]:
    if grad_x is None:
        return None, grad_copy
    for_b = _solved(grad_x, a.conj(), upper, not transpose, unit)
    for_a = -(x.conj() @ for_b.mT if transpose else for_b @ x.mH)
    for_a = _part_read(for_a, upper, unit)
    return for_b, for_a if grad_copy is None else for_a + grad_copy


def _tangent(
    db: Tensor, da: Tensor, a: Tensor, x: Tensor, upper: bool, transpose: bool, unit: bool
) -> tuple[Tensor, Tensor]:
    """PyTorch 2.13 applies no option to `da`, which is wrong wherever that makes a difference."""
    read = _part_read(da, upper, unit)
    dx = _solved(db - (read.mT if transpose else read) @ x, a, upper, transpose, unit)
    return dx, da.expand(*x.shape[:-1], -1).clone()


derivative("triangular_solve", "b a; upper transpose unit -> x copy", _gradient, _tangent)
