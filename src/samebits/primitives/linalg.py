"""Factorisations and solutions of batches of matrices, which csrc/cpu/linalg defines.

Operands are float32, float64 or their complex forms, in any layout, and their batches broadcast.
Other dtypes, and shapes that do not fit, raise RuntimeError.
Matrices come back column-major unless it says otherwise, and a result that was not asked for has
the shape (0,). Pivots and `info` are int32, and count from 1 as in LAPACK.
"""

from typing import Any

from torch import Tensor

from samebits.primitives import backend

Pair = tuple[Tensor, Tensor]
Triple = tuple[Tensor, Tensor, Tensor]
Quadruple = tuple[Tensor, Tensor, Tensor, Tensor]


def _run(routine: str, operands: tuple[Tensor, ...], *options: float) -> Any:
    return backend.of(operands[0]).linalg(routine, operands, options)


def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    """The x of a x = b, or else of x a = b."""
    return _run("solve_triangular", (a, b), upper, left, unit)[0]


def cholesky(a: Tensor, upper: bool) -> Pair:
    """The factor, and `info`."""
    return _run("cholesky", (a,), upper)


def cholesky_solve(factor: Tensor, b: Tensor, upper: bool) -> Tensor:
    return _run("cholesky_solve", (factor, b), upper)[0]


def cholesky_inverse(factor: Tensor, upper: bool) -> Pair:
    """The inverse, and `info`."""
    return _run("cholesky_inverse", (factor,), upper)


def lu_factor(a: Tensor, exchanges: bool = True, *, unrounded: bool = False) -> Triple:
    """L and U in one matrix, of the working precision if `unrounded`; the pivots; and `info`."""
    return _run("lu_factor", (a,), exchanges, unrounded)


def lu_unpack(lu: Tensor, pivots: Tensor, data: bool, permutation: bool) -> Triple:
    """P, L and U, row-major."""
    return _run("lu_unpack", (lu, pivots), data, permutation)


def lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    """In the dtype of b, and row-major unless `left`."""
    return _run("lu_solve", (lu, pivots, b), left, adjoint)[0]


def solve(a: Tensor, b: Tensor, left: bool) -> Quadruple:
    """`lu_solve` with the unrounded factors, and the results of `lu_factor`."""
    return _run("solve", (a, b), left)


def inv(a: Tensor) -> Pair:
    """`solve` for the identity, and `info`."""
    return _run("inv", (a,))


def det(a: Tensor) -> Triple:
    """The determinant, and the factors and pivots of `lu_factor`."""
    return _run("det", (a,), False)


def slogdet(a: Tensor) -> Quadruple:
    """Its sign, the logarithm of its size, and the same."""
    return _run("det", (a,), True)


def ldl_factor(a: Tensor, hermitian: bool) -> Triple:
    """The packed factors, the pivots and `info`."""
    return _run("ldl_factor", (a,), hermitian)


def ldl_solve(packed: Tensor, pivots: Tensor, b: Tensor, hermitian: bool) -> Tensor:
    return _run("ldl_solve", (packed, pivots, b), hermitian)[0]


def qr(a: Tensor, has_q: bool, complete: bool) -> Pair:
    return _run("qr", (a,), has_q, complete)


def geqrf(a: Tensor) -> Pair:
    """R above the reflections' vectors, and their taus."""
    return _run("geqrf", (a,))


def householder_product(packed: Tensor, taus: Tensor) -> Tensor:
    return _run("householder_product", (packed, taus))[0]


def ormqr(packed: Tensor, taus: Tensor, c: Tensor, left: bool, adjoint: bool) -> Tensor:
    return _run("ormqr", (packed, taus, c), left, adjoint)[0]


def eigh(a: Tensor, upper: bool, vectors: bool) -> Pair:
    """The values and the vectors."""
    return _run("eigh", (a,), upper, vectors)


def svd(a: Tensor, full: bool, vectors: bool) -> Triple:
    """U, the values and V^H."""
    return _run("svd", (a,), full, vectors)


def eig(a: Tensor, vectors: bool) -> Pair:
    """The values and the vectors, both complex."""
    return _run("eig", (a,), vectors)


def lstsq(
    a: Tensor, b: Tensor, rcond: float, *, by_qr: bool, squares: bool, values: bool
) -> Quadruple:
    """The solution, its squared residuals, the rank (`info`, if by QR) and the singular values."""
    return _run("lstsq", (a, b), by_qr, squares, values, rcond)


def matrix_exp(a: Tensor) -> Tensor:
    """Row-major."""
    return _run("matrix_exp", (a,))[0]
