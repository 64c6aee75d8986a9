"""Exact sums: each result is the real-number value, rounded once.

Inputs are float32, float64, bfloat16 or float16 tensors of any strides, and their dtypes may
differ. `dims` holds possibly negative dimensions, and an empty one reduces nothing. `dtype` is the
result's, by default the first operand's. A result is a new contiguous tensor unless `out` is given,
which has the result's shape and dtype and shares no memory with an input. `alpha` and `beta` are
used exactly as given, and `beta == 0` ignores the bias, whatever it holds.

Bad shapes raise RuntimeError, and bad dimensions or indices IndexError, before anything is written.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.primitives import backend, cpu


def total(
    x: Tensor,
    dims: Sequence[int],
    *,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
    divisor: int | Tensor = 1,
) -> Tensor:
    """sum(x) / divisor. The divisor is not negative; an int64 tensor broadcasts to the result."""
    return backend.of(x).total(x, dims, keepdim, dtype, divisor)


def dot(
    a: Tensor,
    b: Tensor,
    dims: Sequence[int],
    *,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    divisor: int | Tensor = 1,
    present: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """(alpha * sum(a * b) + beta * bias) / divisor, where a and b broadcast without a copy.

    Terms where the bool tensor `present` is False are left out, even if a factor is infinite or
    NaN. The caller promises that the other factor is zero there.
    """
    kernels = backend.of(a if a.ndim or b.is_cpu else b)  # a 0-dim CPU tensor goes anywhere
    return kernels.dot(a, b, dims, keepdim, dtype, bias, alpha, beta, divisor, present, out)


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    dtype: torch.dtype | None = None,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    present: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """alpha * a @ b + beta * bias, for (..., M, K) and (..., K, N) with broadcast batches.

    `present` is as in `dot`, and broadcasts to the shape of a.
    """
    return backend.of(a).matmul(a, b, dtype, bias, alpha, beta, present, out)


def norm(
    x: Tensor,
    dims: Sequence[int],
    order: float,
    *,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """sum(|x|) for order 1, and sqrt(sum(x * x)) for order 2."""
    return backend.of(x).norm(x, dims, order, keepdim, dtype)


def variance(
    x: Tensor,
    dims: Sequence[int],
    correction: float,
    *,
    root: bool = False,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """sum((x - mean)^2) / max(0, n - correction), or its square root."""
    return backend.of(x).variance(x, dims, correction, root, keepdim, dtype)


def running_total(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """Every partial sum along a dimension."""
    return backend.of(x).running_total(x, dim, dtype)


def scatter_total(
    base: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    rows: Tensor | None = None,
    weights: Tensor | None = None,
    alpha: float = 1.0,
    divisor: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Slice d is (base[d] + alpha * sum(weights[i] * source[rows[i]])) / divisor[d], along `dim`.

    The sum is over the i with index[i] == d, and `rows` defaults to 0, 1, 2 and so on. `index`,
    `rows` and `divisor` are 1-D int64 tensors. A slice that no index names is left as it is.
    """
    return backend.of(base).scatter_total(
        base, dim, index, source, rows, weights, alpha, divisor, dtype
    )


def segment_total(
    source: Tensor, starts: Tensor, rows: Tensor, weights: Tensor | None, *, mean: bool = False
) -> Tensor:
    """Slice d is the sum of weights[i] * source[rows[i]] over starts[d] <= i < starts[d + 1].

    It is `scatter_total` for entries that are in order, and only the CPU has it. The weights have
    the source's dtype. A `mean` divides by the number of terms, and is 0 if there are none.
    """
    return cpu.native.segment_total(source, starts, rows, weights, mean)


def add_at(target: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1.0) -> bool:
    """`scatter_total` in place, in time that follows the source's size, not the target's.

    `index` is a vector, or has the source's shape and gives each element its place along `dim`. In
    other dimensions the source may be smaller. No two elements of the target share an address.

    False if it has written nothing: the device has no such kernel, or an input shares the memory.
    """
    return backend.of(target).add_at(target, dim, index, source, alpha)
