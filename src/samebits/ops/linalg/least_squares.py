"""Least squares, and pseudo-inverses."""

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.linalg.arguments import DTYPES, is_vector, report
from samebits.primitives import linalg

formula.composed("linalg_pinv", "V diag(1 / s) U^H over the singular values above the tolerance.")


def _of_each_matrix(x: Tensor, a: Tensor) -> Tensor:
    """A result that depends on a alone, without the copies that broadcasting has made."""
    return x[tuple(slice(size) for size in a.shape[:-2])].contiguous()


@formula("linalg_lstsq")
def lstsq(
    a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """In float64: by QR for "gels". Else by QR if the rank is full and by the SVD if not, and
    corrected once by the residual."""
    require(a.ndim >= 2, "expected a matrix or a batch of matrices")
    require(a.dtype in DTYPES, f"expected float32, float64 or their complex forms, not {a.dtype}")
    require(b.ndim and 0 <= a.ndim - b.ndim <= 1, "the two sides have incompatible dimensions")
    vector, driver = is_vector(b, a), (driver or "gelsy").lower()
    b = b.unsqueeze(-1) if b.ndim < a.ndim else b
    require(a.shape[-2] == b.shape[-2], "the two sides have different numbers of rows")
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), f"there is no driver {driver!r}")
    (m, n), epsilon = a.shape[-2:], torch.finfo(a.dtype).eps
    rcond = epsilon * max(m, n) if rcond is None else rcond if rcond >= 0 else epsilon / 2

    by_qr, has_values = driver == "gels", driver in ("gelsd", "gelss")
    x, squares, rank, values = linalg.lstsq(
        a, b, rcond, by_qr=by_qr, squares=m > n and driver != "gelsy", values=has_values
    )
    if rank.shape != a.shape[:-2]:
        rank = _of_each_matrix(rank, a)
        values = _of_each_matrix(values, a) if has_values else values
    if by_qr:
        report(rank, "torch.linalg.lstsq")
        rank = rank.new_empty(0, dtype=torch.int64)
    elif has_values and m > n and not (rank == n).all():
        squares = squares.new_empty(0)
    return x.squeeze(-1) if vector else x, squares, rank, values
