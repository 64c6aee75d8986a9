"""QR factors, explicit or as reflections."""

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.linalg import field
from samebits.ops.linalg.arguments import require_matrices
from samebits.ops.linalg.field import by_columns, by_rows
from samebits.ops.linalg.householder import Reflections, triangularise


@formula("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Householder reflections in float64, with exact sums and LAPACK's signs."""
    require_matrices(a)
    require(mode in ("reduced", "complete", "r"), f"qr has no mode {mode!r}")
    reflections, r = triangularise(a)
    size = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    q = a.new_empty(0) if mode == "r" else by_columns(reflections.columns(size), a.dtype)
    return q, by_columns(r[..., :size, :], a.dtype)


@formula("geqrf")
def geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    """The R and the reflections of `linalg_qr`."""
    require_matrices(a)
    reflections, r = triangularise(a)
    size = min(a.shape[-2:])
    is_below = field.counting(a, a.shape[-2]).unsqueeze(-1) > field.counting(a, size)
    r[..., :size] = torch.where(is_below, reflections.vectors, r[..., :size])
    return by_columns(r, a.dtype), by_rows(reflections.taus.squeeze(-2), a.dtype)


def _unpacked(packed: Tensor, taus: Tensor) -> Reflections:
    require_matrices(packed, taus.unsqueeze(0))
    require(taus.shape[:-1] == packed.shape[:-2], "tau and the reflectors have different batches")
    require(taus.shape[-1] <= min(packed.shape[-2:]), "tau is longer than there are reflectors")
    return Reflections.unpacked(packed, taus)


@formula("linalg_householder_product")
def householder_product(packed: Tensor, taus: Tensor) -> Tensor:
    """The reflections applied to the identity, 32 at a time, in float64 with exact sums."""
    reflections = _unpacked(packed, taus)
    require(packed.shape[-2] >= packed.shape[-1], "expected no more columns than rows")
    return by_columns(reflections.columns(packed.shape[-1]), packed.dtype)


@formula("ormqr")
def ormqr(
    packed: Tensor, taus: Tensor, c: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """The reflections applied 32 at a time, in float64 with exact sums."""
    reflections = _unpacked(packed, taus)
    require_matrices(packed, c)
    require(taus.shape[-1] == min(packed.shape[-2:]), "expected a tau for each reflector")
    c = c if left else c.mH
    require(c.shape[:-1] == packed.shape[:-1], "the matrix does not fit the reflectors")
    result = reflections.apply(by_columns(c), adjoint=transpose == left)
    return by_columns(result if left else result.mH, c.dtype)
