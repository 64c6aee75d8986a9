"""Least squares, and pseudo-inverses."""

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.linalg import field
from samebits.ops.linalg.arguments import is_vector, report, require_matrices, with_batch
from samebits.ops.linalg.field import by_columns, by_rows, divide, product, residual
from samebits.ops.linalg.householder import triangularise
from samebits.ops.linalg.spectral import decompose
from samebits.ops.linalg.triangular import substitute

formula.composed("linalg_pinv", "V diag(1 / s) U^H over the singular values above the tolerance.")


def _by_reflections(a: Tensor, b: Tensor) -> Tensor:
    """For full rank. A matrix of zeros gives zeros, as in LAPACK."""
    m, n = a.shape[-2:]
    q, r = triangularise(a if m >= n else a.mH)
    r, is_zero = r[..., : min(m, n), :], field.largest_entry(a) == 0
    report(field.first_true((field.diagonal(r) == 0) & ~is_zero[..., 0]), "torch.linalg.lstsq")
    if m >= n:
        x = substitute(r, q.apply(by_columns(b), adjoint=True)[..., :n, :], upper=True)
    else:
        x = substitute(r.mH, b, upper=False)
        x = q.apply(torch.cat((x, x.new_zeros(*x.shape[:-2], n - m, x.shape[-1])), -2))
    return x.masked_fill(is_zero, 0)


def _by_singular_values(a: Tensor, b: Tensor, rcond: float) -> tuple[Tensor, Tensor, Tensor]:
    """The shortest solution, the rank and the singular values."""
    u, values, v, scale = decompose(a)
    is_kept = values > values[..., :1] * rcond

    def solve(rhs: Tensor) -> Tensor:
        weights = divide(product(u.mH, rhs), values.unsqueeze(-1))
        return divide(product(v, weights.masked_fill(~is_kept.unsqueeze(-1), 0)), scale)

    x = solve(b)
    return x + solve(residual(b, a, x)), is_kept.sum(-1), values * scale[..., 0]


@formula("linalg_lstsq")
def lstsq(
    a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """In float64: by QR for "gels", and else by the SVD, corrected once by the exact residual."""
    require(b.ndim and 0 <= a.ndim - b.ndim <= 1, "the two sides have incompatible dimensions")
    vector, driver = is_vector(b, a), (driver or "gelsy").lower()
    b = b.unsqueeze(-1) if b.ndim < a.ndim else b
    require_matrices(a, b)
    require(a.shape[-2] == b.shape[-2], "the two sides have different numbers of rows")
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), f"there is no driver {driver!r}")
    (m, n), dtype, real_dtype = a.shape[-2:], a.dtype, a.dtype.to_real()
    epsilon = torch.finfo(dtype).eps
    rcond = epsilon * max(m, n) if rcond is None else rcond if rcond >= 0 else epsilon / 2

    a, b = by_rows(a), by_rows(with_batch(b, a))
    rank = a.new_zeros(a.shape[:-2], dtype=torch.int64)
    values = a.new_zeros((*a.shape[:-2], min(m, n)), dtype=real_dtype)
    if not a.numel():
        x = b.new_zeros((*b.shape[:-2], n, b.shape[-1]))
    elif driver == "gels":
        x = _by_reflections(a, b)
    else:
        x, rank, values = _by_singular_values(a, b, rcond)

    squares = a.new_empty(0)
    if m > n and (driver == "gels" or (driver != "gelsy" and (rank == n).all())):
        misfit = residual(b, a, x).mT.unsqueeze(-1)
        squares = product(misfit.mH, misfit)[..., 0, 0]
    x = by_columns(x, dtype)
    return (
        x.squeeze(-1) if vector else x,
        by_rows(squares.real, real_dtype),
        rank.new_empty(0) if driver == "gels" else rank,
        by_rows(values if driver in ("gelsd", "gelss") else values.new_empty(0), real_dtype),
    )
