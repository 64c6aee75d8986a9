"""The three ops behind torch.fft, torch.stft and torch.istft."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.fft.roots import roots
from samebits.primitives import fourier

_REAL = torch.float32, torch.float64, torch.float16  # torch.fft lets float16 through only on a GPU
_COMPLEX = torch.complex64, torch.complex128, torch.complex32


def _transform(x: Tensor, dims: list[int], kind: int, length: int, normalization: int) -> Tensor:
    """`length` is the result's, along the last of `dims`."""
    require(normalization in (0, 1, 2), "unknown normalization")
    divisor = 1.0
    if normalization:
        *others, last = (x.shape[dim] for dim in dims)
        points = math.prod(others) * (length if kind == fourier.TO_REAL else last)
        divisor = math.sqrt(points) if normalization == 1 else float(points)
    x = x.resolve_neg() if x.is_neg() else x
    if kind != fourier.FROM_REAL:
        x = torch.view_as_real(x.resolve_conj() if x.is_conj() else x)
    result = fourier.transform(x, dims, kind, length, divisor, roots)
    return result if kind == fourier.TO_REAL else torch.view_as_complex(result)


def _wrapped(x: Tensor, dims: Sequence[int], dtypes: Sequence[torch.dtype]) -> list[int]:
    require(x.dtype in dtypes, "there is no such transform for this dtype")
    ndim = x.ndim
    return [dim + ndim if dim < 0 else dim for dim in dims]


@formula("_fft_c2c")
def c2c(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    """Mixed-radix butterflies in float64, or Bluestein's convolution for a prime factor over 61."""
    dims = sorted(_wrapped(x, dims, _COMPLEX))
    if not dims:
        return x.clone()
    kind = fourier.FORWARD if forward else fourier.BACKWARD
    return _transform(x, dims, kind, x.shape[dims[-1]], normalization)


@formula("_fft_r2c")
def r2c(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    """As `_fft_c2c`; an even length is transformed as a complex signal of half that length."""
    *others, last = _wrapped(x, dims, _REAL)
    length = x.shape[last] // 2 + 1 if onesided else x.shape[last]
    return _transform(x, [*sorted(others), last], fourier.FROM_REAL, length, normalization)


@formula("_fft_c2r")
def c2r(x: Tensor, dims: Sequence[int], normalization: int, n: int) -> Tensor:
    """The steps of `_fft_r2c` in reverse, in float64."""
    *others, last = _wrapped(x, dims, _COMPLEX)
    return _transform(x, [*sorted(others), last], fourier.TO_REAL, n, normalization)


@formula("fft_ihfftn.out", on="autograd")
def ihfftn_into(x: Tensor, *options: Any, out: Tensor) -> Tensor:
    """`ihfftn`. For a single dimension, PyTorch's own kernel leaves the output unwritten."""
    require(out.is_complex(), "expected a complex output")
    require(not (torch.is_grad_enabled() and x.requires_grad), "out= cannot be differentiated")
    result = torch.fft.ihfftn(x, *options)
    return out.resize_(result.shape).copy_(result)


@formula("fft_ihfft2.out", on="autograd")
def ihfft2_into(
    x: Tensor, sizes: Any = None, dims: Any = (-2, -1), norm: str | None = None, *, out: Tensor
) -> Tensor:
    """As `fft_ihfftn.out`."""
    return ihfftn_into(x, sizes, dims, norm, out=out)
