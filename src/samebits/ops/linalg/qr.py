"""QR factors, explicit or as reflections."""

from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.primitives import linalg


@formula("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Householder reflections in float64, with LAPACK's signs."""
    require(mode in ("reduced", "complete", "r"), f"qr has no mode {mode!r}")
    return linalg.qr(a, mode != "r", mode == "complete")


@formula("geqrf")
def geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    """The R and the reflections of `linalg_qr`."""
    return linalg.geqrf(a)


def _require_reflections(packed: Tensor, taus: Tensor) -> None:
    require(packed.ndim >= 2 and taus.ndim, "expected matrices of reflectors, and vectors of taus")
    require(taus.shape[:-1] == packed.shape[:-2], "tau and the reflectors have different batches")
    require(taus.shape[-1] <= min(packed.shape[-2:]), "tau is longer than there are reflectors")


@formula("linalg_householder_product")
def householder_product(packed: Tensor, taus: Tensor) -> Tensor:
    """The reflections applied to the identity, 32 at a time, in float64."""
    _require_reflections(packed, taus)
    require(packed.shape[-2] >= packed.shape[-1], "expected no more columns than rows")
    return linalg.householder_product(packed, taus)


@formula("ormqr")
def ormqr(
    packed: Tensor, taus: Tensor, c: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """The reflections applied 32 at a time, in float64."""
    _require_reflections(packed, taus)
    require(taus.shape[-1] == min(packed.shape[-2:]), "expected a tau for each reflector")
    fits = c.ndim >= 2 and (*c.shape[:-2], c.shape[-2 if left else -1]) == packed.shape[:-1]
    require(fits, "the matrix does not fit the reflectors")
    return linalg.ormqr(packed, taus, c, left, transpose)
