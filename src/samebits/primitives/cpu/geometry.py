"""The CPU's shortcuts for float32 points: sampling at them, and the distances between them.

Each gives the bits of its op's definition, or says that it could not. No tensor is empty.
"""

from torch import Tensor, float32, float64

from samebits.primitives import cpu


def has_kernels(x: Tensor, *, or_float64: bool = False) -> bool:
    """Only `distances` takes float64."""
    return (
        x.is_cpu and (x.dtype is float32 or (or_float64 and x.dtype is float64)) and x.numel() > 0
    )


def sample(x: Tensor, points: Tensor, mode: tuple[int, int, bool]) -> Tensor | None:
    """`grid_sample` at points (N, count, dims), as (N, C, count). None if a sum is undecided."""
    return cpu.native.grid_sample(x, points, *mode, None, False)


def sample_gradient(
    grad: Tensor, x: Tensor, points: Tensor, mode: tuple[int, int, bool], *, of_points: bool
) -> Tensor | None:
    """The gradient of `sample` by x or by the points. None if a sum is undecided."""
    return cpu.native.grid_sample(x, points, *mode, grad, of_points)


def distances(x: Tensor, y: Tensor | None) -> tuple[Tensor, bool]:
    """`cdist` of two batches, or `pdist` of a batch of one, and whether any is undecided: NaN."""
    return cpu.native.distances(x, y, None)


def pulls(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, bool]:
    """In the same way, the sum of weights[b, i, j] * (x[b, i] - y[b, j]) over j."""
    return cpu.native.distances(x, y, weights)
