"""Rounding to a grid whose scale and zero point are trained too."""

import torch
from torch import Tensor

from samebits.ops.define.axes import along
from samebits.ops.define.declare import formula, require
from samebits.ops.quantization import grids
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS, working_dtype
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, clamp, nearest, trunc, where

Gradients = tuple[Tensor, Tensor, Tensor]

_on_grid = Formula(lambda zero, low, high: clamp(nearest(zero), low, high))
_on_grid_for_gradient = Formula(lambda zero, low, high: trunc(clamp(zero + 0.5, low, high)))


@formula("_fake_quantize_learnable_per_tensor_affine")
def per_tensor(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float = 1.0
) -> Tensor:
    """As `fake_quantize_per_tensor_affine_cachemask`, with the zero point rounded and clamped."""
    level = _on_grid(zero[0], low, high, dtype=torch.int32)
    return grids.snapped(x, scale[0].float(), level, low, high)[0]


@formula("_fake_quantize_learnable_per_channel_affine")
def per_channel(
    x: Tensor, scale: Tensor, zero: Tensor, dim: int, low: int, high: int, factor: float = 1.0
) -> Tensor:
    """As `_fake_quantize_learnable_per_tensor_affine`, for each channel."""
    levels = _on_grid(zero, low, high, dtype=torch.int32)
    return grids.per_channel(x, scale, levels, dim, low, high)[0]


@Formula
def _terms(
    grad: Value, x: Value, scale: Value, zero: Value, low: Value, high: Value, factor: Value
) -> tuple[Value, Value, Value]:
    level = nearest(x * (1 / scale) + zero)
    kept = grids.clamped(level, low, high)
    is_inside, steps = kept == level, kept - zero
    for_scale = where(is_inside, grad * (steps * scale - x) * (1 / scale), grad * steps)
    return grad * is_inside, for_scale * factor, where(is_inside, 0, -grad * scale * factor)


def _gradients(
    grad: Tensor, x: Tensor, scale: Tensor, zero: Tensor, dims: list[int], *numbers: float
) -> Gradients:
    require(x.dtype in FLOATS and grad.shape == x.shape, "expected floats, and a gradient for each")
    require(numbers[0] <= 0 <= numbers[1], "the grid must include 0")
    working = working_dtype(x.dtype)
    dx, *terms = _terms(grad, x, scale, zero, *numbers, dtype=(x.dtype, working, working))
    for_scale, for_zero = (
        sums.total(part, dims, dtype=like.dtype).view(-1)
        for part, like in zip(terms, (scale, zero), strict=True)
    )
    return dx, for_scale, for_zero


@formula("_fake_quantize_learnable_per_tensor_affine_backward")
def per_tensor_backward(
    grad: Tensor, x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float = 1.0
) -> Gradients:
    """With z = trunc(clamp(zero + 1/2)) and n = clamp(round(x * (1 / scale) + z)) - z, the exact
    sums of grad * (n * scale - x) * (1 / scale) * factor for the scale. A clamped x adds
    grad * n * factor instead, adds -grad * scale * factor for the zero point, and has no gradient.
    """
    level = _on_grid_for_gradient(zero[0], low, high, dtype=working_dtype(zero.dtype))
    return _gradients(grad, x, scale[0], level, list(range(x.ndim)), low, high, factor)


@formula("_fake_quantize_learnable_per_channel_affine_backward")
def per_channel_backward(
    grad: Tensor,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    dim: int,
    low: int,
    high: int,
    factor: float = 1.0,
) -> Gradients:
    """As `_fake_quantize_learnable_per_tensor_affine_backward`, for each channel, and with
    z = clamp(round(zero)).
    """
    require(dim >= 0 and scale.shape == zero.shape == (x.shape[dim],), "expected one per channel")
    levels = _on_grid(zero, low, high, dtype=working_dtype(zero.dtype))
    others = [d for d in range(x.ndim) if d != dim]
    lines = along(scale, dim, x.ndim), along(levels, dim, x.ndim)
    return _gradients(grad, x, *lines, others, low, high, factor)
