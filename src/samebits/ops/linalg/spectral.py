"""Eigenvalues and singular values. Values do not depend on whether vectors are asked for."""

from torch import Tensor

from samebits.ops.define.declare import formula, require, require_safe
from samebits.primitives import linalg


@formula("_linalg_eigh")
def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    """Householder reduction to a tridiagonal matrix, then shifted QR sweeps, in float64."""
    require(triangle in ("L", "l", "U", "u"), "UPLO must be 'L' or 'U'")
    return linalg.eigh(a, triangle in "Uu", compute_v)


@formula("_linalg_svd")
def svd(
    a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Householder reduction to a bidiagonal matrix, then shifted QR sweeps, in float64."""
    if driver is not None:  # each is as good as another, since none is called
        require(a.is_cuda, "only cuSOLVER has a choice of driver")
        require_safe(driver in ("gesvd", "gesvdj", "gesvda"), f"unknown svd driver {driver!r}")
    return linalg.svd(a, full_matrices, compute_uv)


@formula("linalg_eig")
def eig(a: Tensor) -> tuple[Tensor, Tensor]:
    """In float64: balancing, Hessenberg reduction, Francis's QR sweeps and back substitution."""
    return linalg.eig(a, True)


@formula("_linalg_eigvals")
def eigvals(a: Tensor) -> Tensor:
    """The values of `linalg_eig`."""
    return linalg.eig(a, False)[0]


@formula("linalg_eigvals.out")
def eigvals_into(a: Tensor, *, out: Tensor) -> Tensor:
    """The values of `linalg_eig`."""
    require(out.is_complex(), "eigenvalues need a complex output")
    values = eigvals(a)
    return out.resize_(values.shape).copy_(values)
