"""Triangular systems."""

from collections.abc import Callable

from torch import Tensor

from samebits.ops.define.declare import formula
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
