"""What the linear algebra ops ask of their arguments."""

import torch
from torch import Tensor

from samebits.ops.define.declare import require

LinAlgError: type[RuntimeError] = torch.linalg.LinAlgError  # type: ignore[attr-defined]

_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def require_matrices(a: Tensor, *others: Tensor) -> None:
    for x in (a, *others):
        require(x.ndim >= 2, "expected a matrix or a batch of matrices")
        require(x.dtype is a.dtype, "expected matrices of one dtype")
    require(a.dtype in _DTYPES, f"expected float32, float64 or their complex forms, not {a.dtype}")


def require_square(a: Tensor, *others: Tensor) -> None:
    require_matrices(a, *others)
    require(a.shape[-1] == a.shape[-2], "expected square matrices")


def require_system(a: Tensor, b: Tensor, left: bool = True) -> None:
    """For the equation a x = b, or else x a = b."""
    require_square(a, b)
    require(a.shape[-1] == b.shape[-2 if left else -1], "the two sides have incompatible shapes")


def with_batch(x: Tensor, other: Tensor) -> Tensor:
    """Matrices, expanded to the batch that they make with others."""
    if x.shape[:-2] == other.shape[:-2]:
        return x
    corner = torch.broadcast_tensors(x[..., :0, :0], other[..., :0, :0])[0]
    return x.expand(*corner.shape[:-2], *x.shape[-2:])


def each_matrix(x: Tensor) -> tuple[Tensor, ...]:
    """The matrices of a batch: views, if it is contiguous."""
    return x.reshape(x.shape[:-2].numel(), *x.shape[-2:]).unbind()


def is_vector(b: Tensor, a: Tensor) -> bool:
    """Whether PyTorch reads the right-hand side b as vectors and not as matrices."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def report(info: Tensor, name: str) -> None:
    """Raises PyTorch's error for the first non-zero code."""
    torch.ops.aten._linalg_check_errors(info, name, is_matrix=info.ndim == 0)
