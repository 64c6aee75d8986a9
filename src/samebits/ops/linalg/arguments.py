"""What the linear algebra ops ask of their arguments."""

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, require, untouched

DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def require_matrices(a: Tensor, *others: Tensor) -> None:
    for x in (a, *others):
        require(x.ndim >= 2, "expected a matrix or a batch of matrices")
        require(x.dtype is a.dtype, "expected matrices of one dtype")
    require(a.dtype in DTYPES, f"expected float32, float64 or their complex forms, not {a.dtype}")


def require_square(a: Tensor, *others: Tensor) -> None:
    require_matrices(a, *others)
    require(a.shape[-1] == a.shape[-2], "expected square matrices")


def require_system(a: Tensor, b: Tensor, left: bool = True) -> None:
    """For the equation a x = b, or else x a = b."""
    require_square(a, b)
    require(a.shape[-1] == b.shape[-2 if left else -1], "the two sides have incompatible shapes")


def is_vector(b: Tensor, a: Tensor) -> bool:
    """Whether PyTorch reads the right-hand side b as vectors and not as matrices."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def _has_succeeded(info: Tensor) -> bool:
    return info.is_cpu and not (info.count_nonzero() if info.ndim else info).item()


@untouched("_linalg_check_errors")
def check_errors(info: Tensor, name: str, *, is_matrix: bool) -> Defer | None:
    """Reads LAPACK's codes, and raises PyTorch's error for the first that is not zero."""
    return None if info.dtype is torch.int32 and _has_succeeded(info) else Defer()


def report(info: Tensor, name: str) -> None:
    if not _has_succeeded(info):
        torch.ops.aten._linalg_check_errors(info, name, is_matrix=info.ndim == 0)
