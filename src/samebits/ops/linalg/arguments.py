"""How the linear algebra ops read their arguments, and report LAPACK's codes."""

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, untouched

DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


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
