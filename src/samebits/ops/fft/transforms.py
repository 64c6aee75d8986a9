"""The three ops behind torch.fft, torch.stft and torch.istft."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.fft import real
from samebits.ops.fft.stages import F64, transform
from samebits.ops.linalg.field import pairs
from samebits.primitives.elementwise import wide_formula

_POINTS_AT_ONCE = 1 << 16  # so that all the stages of a signal find it in the cache

_finish = wide_formula(lambda x, divisor: x / divisor + 0)


def _along(
    x: Tensor,
    dim: int,
    function: Callable[..., Sequence[Tensor]],
    length: int,
    dtype: torch.dtype,
    divisor: float,
) -> Tensor:
    """Maps the parts of each signal along `dim` to `length` values, and divides them.

    The function gives the new parts: real and imaginary, even and odd samples, or all samples.
    """
    x = x.movedim(dim, -1)
    signals = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    inputs = pairs(signals).unbind(-1) if x.is_complex() else (signals.resolve_neg(),)
    result = x.new_empty((len(signals), length), dtype=dtype)
    numbers = torch.view_as_real(result).flatten(1) if dtype.is_complex else result
    exact_divisor = x.new_full((), divisor, dtype=F64)
    step = max(_POINTS_AT_ONCE // length, 1)
    for start in range(0, len(signals), step):
        parts = function(*(part[start : start + step] for part in inputs))
        for i, part in enumerate(parts):
            out = numbers[start : start + step, i :: len(parts)]
            _finish(part, exact_divisor, dtype=out.dtype, out=out)
    return result.view(*x.shape[:-1], length).movedim(-1, dim)


def _forward(re: Tensor, im: Tensor) -> Sequence[Tensor]:
    return transform((re, im))


def _backward(re: Tensor, im: Tensor) -> Sequence[Tensor]:
    return transform((im, re))[::-1]


def _complex_passes(
    x: Tensor, dims: Sequence[int], forward: bool, dtype: torch.dtype, divisor: float
) -> Tensor:
    """From the lowest dimension to the highest, in float64 until the last."""
    for dim in sorted(dims):
        ending = (dtype, divisor) if dim == max(dims) else (torch.complex128, 1.0)
        x = _along(x, dim, _forward if forward else _backward, x.shape[dim], *ending)
    return x


def _checked(x: Tensor, dims: Sequence[int], is_complex: bool) -> list[int]:
    require(x.is_complex() == is_complex, f"expected a {'complex' if is_complex else 'real'} input")
    # torch.fft lets float16 through only on a GPU.
    is_known = x.dtype.to_real() in (torch.float16, torch.float32, F64)
    require(is_known, f"there is no transform for {x.dtype}")
    require(all(x.shape[dim] for dim in dims), "a signal needs at least one point")
    wrapped = [dim % x.ndim for dim in dims]
    require(len(set(wrapped)) == len(dims), "the dimensions must differ")
    return wrapped


def _divisor(sizes: Sequence[int], normalization: int) -> float:
    require(normalization in (0, 1, 2), "unknown normalization")
    return (1.0, math.sqrt(math.prod(sizes)), float(math.prod(sizes)))[normalization]


def _signals_innermost(x: Tensor, dims: Sequence[int]) -> Tensor:
    """PyTorch's layout for a contiguous input."""
    last = tuple(range(-len(dims), 0))
    return x.movedim(tuple(dims), last).contiguous().movedim(last, tuple(dims))


@formula("_fft_c2c")
def c2c(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    """Mixed-radix butterflies in float64, or Bluestein's convolution for a prime factor over 61."""
    dims = _checked(x, dims, True)
    if not dims:
        return x.clone()
    divisor = _divisor([x.shape[dim] for dim in dims], normalization)
    return _signals_innermost(_complex_passes(x, dims, forward, x.dtype, divisor), sorted(dims))


def _with_mirror_image(half: Tensor, dims: Sequence[int], n: int) -> Tensor:
    *others, last = dims
    mirror = pairs(half).narrow(last, 1, (n - 1) // 2).flip(tuple(dims))
    if others:
        mirror = mirror.roll([1] * len(others), others)
    re, im = mirror.unbind(-1)
    return torch.cat((half, torch.complex(re, 0 - im)), last)


@formula("_fft_r2c")
def r2c(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    """As `_fft_c2c`; an even length is transformed as a complex signal of half that length."""
    *others, last = dims = _checked(x, dims, False)
    n, dtype = x.shape[last], x.dtype.to_complex()
    divisor = _divisor([x.shape[dim] for dim in dims], normalization)
    ending = (torch.complex128, 1.0) if others else (dtype, divisor)
    half = _along(x, last, real.from_real, n // 2 + 1, *ending)
    half = _complex_passes(half, others, True, dtype, divisor)
    result = half if onesided else _with_mirror_image(half, dims, n)
    return _signals_innermost(result, [*sorted(others), last])


@formula("_fft_c2r")
def c2r(x: Tensor, dims: Sequence[int], normalization: int, n: int) -> Tensor:
    """The steps of `_fft_r2c` in reverse, in float64."""
    *others, last = _checked(x, dims, True)
    require(n >= 1 and x.shape[last] > n // 2, f"the spectrum is too short for {n} points")
    divisor = _divisor([n, *(x.shape[dim] for dim in others)], normalization)
    half = _complex_passes(x.narrow(last, 0, n // 2 + 1), others, False, torch.complex128, 1.0)
    result = _along(half, last, lambda re, im: real.to_real((re, im), n), n, x.real.dtype, divisor)
    return _signals_innermost(result, [*sorted(others), last])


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
