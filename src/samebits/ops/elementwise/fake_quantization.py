"""Rounding floats to a grid, as quantisation-aware training does."""

import torch
from torch import Tensor

from samebits.ops.define.axes import along
from samebits.ops.define.declare import formula, require
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.elementwise import Formula, Operand
from samebits.primitives.expression import Value, minimum, nearest, where

Snapped = tuple[Tensor, Tensor]  # the values, and where they were not clamped


@Formula
def _snap(x: Value, scale: Value, zero: Value, low: Value, high: Value) -> tuple[Value, Value]:
    level = nearest(x * (1 / scale)) + zero
    kept = where(level >= low, minimum(level, high), low)
    return (kept - zero) * scale, kept == level


def _snapped(x: Tensor, scale: Operand, zero: Operand, low: int, high: int) -> Snapped:
    require(x.dtype in FLOATS, "expected a floating-point input")
    require(low <= high, "quant_min must not exceed quant_max")
    return _snap(x, scale, zero, low, high, dtype=(x.dtype, torch.bool))


@formula("fake_quantize_per_tensor_affine_cachemask")
def per_tensor(x: Tensor, scale: float, zero: int, low: int, high: int) -> Snapped:
    """(clamp(round(x * (1 / scale)) + zero, min, max) - zero) * scale; NaN is clamped to min."""
    require(low <= zero <= high, "zero_point must be between quant_min and quant_max")
    return _snapped(x, scale, zero, low, high)


@formula("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_if(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, low: int, high: int
) -> Snapped:
    """As `fake_quantize_per_tensor_affine_cachemask` if enabled, and else x."""
    snapped = _snapped(x, scale.item(), int(zero.item()), low, high)
    return snapped if enabled.item() else (x.clone(), torch.ones_like(x, dtype=torch.bool))


@formula("fake_quantize_per_channel_affine_cachemask")
def per_channel(x: Tensor, scale: Tensor, zero: Tensor, dim: int, low: int, high: int) -> Snapped:
    """As `fake_quantize_per_tensor_affine_cachemask`, for each channel."""
    if scale.dtype is not torch.float32 or zero.dtype is not torch.int32:
        raise NotImplementedError("only float32 scales and int32 zero points are supported")
    require(dim >= 0 and scale.shape == zero.shape == (x.shape[dim],), "expected one per channel")
    in_range = ((low <= zero) & (zero <= high)).all()
    require(in_range, "zero_point must be between quant_min and quant_max")
    return _snapped(x, along(scale, dim, x.ndim), along(zero, dim, x.ndim), low, high)
