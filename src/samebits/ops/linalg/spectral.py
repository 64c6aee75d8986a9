"""Hermitian eigenvalues and singular values."""

import math

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require, require_safe
from samebits.ops.linalg import bands, field, sweeps
from samebits.ops.linalg.arguments import LinAlgError, require_matrices, require_square
from samebits.ops.linalg.field import by_columns, by_rows, multiply, product
from samebits.ops.linalg.householder import triangularise

_OFFSET = float.fromhex("0x1p-20")


def normalised(a: Tensor) -> tuple[Tensor, Tensor]:
    """Each matrix over a power of two near its largest entry, and that power, as a 1 x 1 matrix.

    A matrix that is not finite becomes zero, and its power NaN.
    """
    size = field.largest_entry(a)
    is_bad, scale = ~(size < math.inf), field.binade(size)
    return field.divide(a, scale).masked_fill_(is_bad, 0), scale.masked_fill_(is_bad, math.nan)


def _lists(x: Tensor) -> list[list[float]]:
    return x.reshape(x.shape[:-1].numel(), x.shape[-1]).tolist()


def _vectors(records: list[sweeps.Rotations], orders: list[list[int]], like: Tensor) -> Tensor:
    """The real matrices whose columns are the accumulated rotations, in the orders given."""
    rows = sweeps.accumulate(records, len(orders[0]), like.device)
    index = like.new_tensor(orders, dtype=torch.int64).unsqueeze(-1)
    return rows.gather(-2, index.expand(rows.shape)).mT


def _polished(q: Tensor, dtype: torch.dtype) -> Tensor:
    """One Newton step towards orthogonality, which many rotations have worn by several ulps."""
    if dtype.to_real() is not torch.float64:
        return q
    # I - Q^T Q cancels almost wholly, which makes its last bits slow to decide. None of them
    # matters here, so it is rounded with an offset, to multiples of about 2^-72.
    defect = field.residual(field.identity(q, *q.shape[-2:]) + _OFFSET, q.mT, q) - _OFFSET
    return product(q, defect, q, alpha=0.5)


def standard_phases(vectors: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The columns with their first largest entry, as `dtype` shows it, made real and positive;
    and the row of factors that does so."""
    sizes = by_rows(torch.abs(vectors.mT), dtype.to_real())
    position = field.first_largest(sizes).mT
    phases = torch.sgn(vectors.gather(-2, position)).conj()
    vectors = multiply(vectors, phases)
    if vectors.is_complex():
        vectors.imag.masked_fill_(
            field.counting(position, vectors.shape[-2])[:, None] == position, 0
        )
    return vectors, phases


@formula("_linalg_eigh")
def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    """Householder reduction to a tridiagonal matrix, then shifted QR sweeps, in float64.

    The values do not depend on whether vectors are asked for.
    """
    require_square(a)
    require(triangle in ("L", "l", "U", "u"), "UPLO must be 'L' or 'U'")
    real_dtype, n = a.dtype.to_real(), a.shape[-1]
    if not a.numel():
        vectors = by_columns(a, a.dtype) if compute_v else a.new_empty(0)
        return a.new_empty(a.shape[:-1], dtype=real_dtype), vectors
    lower = by_rows(a if triangle in "Ll" else a.mH)
    full, scale = normalised(field.mirrored(lower, hermitian=True))
    if n > 2 and scale.isnan().any():  # LAPACK gives NaN for the sizes that need no iteration
        raise LinAlgError("linalg.eigh: the input contains non-finite values")
    main, beside, q = bands.tridiagonalise(full)

    spectra = _lists(main)
    records = [sweeps.Rotations(n) for _ in spectra]
    for d, e, record in zip(spectra, _lists(beside), records, strict=True):
        sweeps.diagonalise_symmetric(d, e, record if compute_v else None)
    values = multiply(main.new_tensor([sorted(d) for d in spectra]).view(main.shape), scale[..., 0])
    values = by_rows(values if n > 1 else field.parts(lower)[0][..., 0], real_dtype)
    if not compute_v:
        return values, a.new_empty(0)

    orders = [sorted(range(n), key=d.__getitem__) for d in spectra]
    vectors = by_columns(_polished(_vectors(records, orders, a), a.dtype), full.dtype)
    vectors = vectors.view(a.shape)
    q.apply(vectors[..., 1:, :])
    vectors = standard_phases(vectors, a.dtype)[0].masked_fill(scale.isnan(), math.nan)
    return values, by_columns(vectors, a.dtype)


def _embedded(block: Tensor, like: Tensor, rows: int, columns: int) -> Tensor:
    """The identity, with a block in its top left corner."""
    result = field.identity(like, rows, columns)
    result[..., : block.shape[-2], : block.shape[-1]] = block
    return result


def _tall_svd(a: Tensor, columns: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """So many columns of U, the values, and V. With no columns, the values alone mean anything."""
    m, n = a.shape[-2:]
    if m >= 2 * n:
        q, r = triangularise(a)
        u, values, v = _tall_svd(r[..., :n, :], min(columns, n), dtype)
        return q.apply(_embedded(u, a, m, columns)) if columns else u, values, v
    main, beside, q, p = bands.bidiagonalise(a)

    spectra = _lists(main)
    left, right = ([sweeps.Rotations(n) for _ in spectra] for _ in range(2))
    for d, e, records in zip(spectra, _lists(beside), zip(left, right, strict=True), strict=True):
        sweeps.diagonalise_bidiagonal(d, e, records if columns else None)
    orders = [sorted(range(n), key=[-abs(x) for x in d].__getitem__) for d in spectra]
    ordered = [[d[i] for i in order] for d, order in zip(spectra, orders, strict=True)]
    signed = main.new_tensor(ordered).view(main.shape)
    if not columns:
        return a, torch.abs(signed), a

    u, v = _polished(_vectors(left + right, orders * 2, a), dtype).view(2, *main.shape, n)
    v = by_columns(torch.where(signed.unsqueeze(-2) < 0, -v, v), a.dtype)
    p.apply(v[..., 1:, :])
    return q.apply(_embedded(u, a, m, columns)), torch.abs(signed), v


def decompose(
    a: Tensor, *, full: bool = False, vectors: bool = True
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """U, s, V and the scale of a = scale * U diag(s) V^H, for non-empty a, in working precision."""
    if a.isnan().any():
        raise LinAlgError("linalg.svd: the input contains non-finite values")
    is_wide = a.shape[-2] < a.shape[-1]
    tall, scale = normalised(by_rows(a.mH if is_wide else a))
    u, values, v = _tall_svd(tall, tall.shape[-2 if full else -1] if vectors else 0, a.dtype)
    return (v, values, u, scale) if is_wide else (u, values, v, scale)


@formula("_linalg_svd")
def svd(
    a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Householder reduction to a bidiagonal matrix, then shifted QR sweeps, in float64.

    The values do not depend on whether vectors are asked for.
    """
    require_matrices(a)
    if driver is not None:  # each is as good as another, since none is called
        require(a.is_cuda, "only cuSOLVER has a choice of driver")
        require_safe(driver in ("gesvd", "gesvdj", "gesvda"), f"unknown svd driver {driver!r}")
    size = min(a.shape[-2:])
    if a.numel():
        u, values, v, scale = decompose(a, full=full_matrices, vectors=compute_uv)
        values = multiply(values, scale[..., 0])
        if compute_uv:
            v, phases = standard_phases(v, a.dtype)
            u[..., :size] = multiply(u[..., :size], phases[..., :size])
            u, v = (x.masked_fill(scale.isnan(), math.nan) for x in (u, v))
    else:
        values = a.new_zeros((*a.shape[:-2], size), dtype=torch.float64)
        u, v = (field.identity(a, k, k if full_matrices else size) for k in a.shape[-2:])
    values = by_rows(values, a.dtype.to_real())
    if not compute_uv:
        return a.new_empty(0), values, a.new_empty(0)
    return by_columns(u, a.dtype), values, by_columns(v.mH, a.dtype)
