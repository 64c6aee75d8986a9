"""Rounding floats to a grid, as quantisation-aware training does."""

import torch
from torch import Tensor

from samebits.ops.define.axes import along
from samebits.ops.define.declare import formula, require
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.elementwise import Formula, Operand
from samebits.primitives.expression import Value, minimum, nearest, where

Snapped = tuple[Tensor, Tensor]  # the values, and where they were not clamped


def clamped(level: Value, low: Value, high: Value) -> Value:
    return where(level >= low, minimum(level, high), low)


@Formula
def _snap(
    x: Value, scale: Value, zero: Value, low: Value, high: Value, *, is_whole: bool
) -> tuple[Value, Value]:
    steps = x * (1 / scale)
    level = nearest(steps) + zero if is_whole else nearest(steps + zero)
    kept = clamped(level, low, high)
    return (kept - zero) * scale, kept == level


_SNAPS = {is_whole: _snap.given(is_whole=is_whole) for is_whole in (False, True)}


def snapped(x: Tensor, scale: Operand, zero: Operand, low: int, high: int) -> Snapped:
    require(x.dtype in FLOATS, "expected a floating-point input")
    require(low <= high, "quant_min must not exceed quant_max")
    is_whole = not (isinstance(zero, Tensor) and zero.is_floating_point())
    return _SNAPS[is_whole](x, scale, zero, low, high, dtype=(x.dtype, torch.bool))


@formula("fake_quantize_per_tensor_affine_cachemask")
def per_tensor(x: Tensor, scale: float, zero: int, low: int, high: int) -> Snapped:
    """(clamp(round(x * (1 / scale)) + zero, min, max) - zero) * scale; NaN is clamped to min."""
    require(low <= zero <= high, "zero_point must be between quant_min and quant_max")
    return snapped(x, scale, zero, low, high)


@formula("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_if(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, low: int, high: int
) -> Snapped:
    """As `fake_quantize_per_tensor_affine_cachemask` if enabled, and else x."""
    result = snapped(x, scale.item(), int(zero.item()), low, high)
    return result if enabled.item() else (x.clone(), torch.ones_like(x, dtype=torch.bool))


@formula("fake_quantize_per_channel_affine_cachemask")
def per_channel(x: Tensor, scale: Tensor, zero: Tensor, dim: int, low: int, high: int) -> Snapped:
    """As `fake_quantize_per_tensor_affine_cachemask`, for each channel. A zero point that is a
    float is added before the rounding.
    """
    require(scale.dtype in (torch.float32, torch.bfloat16), "expected float32 or bfloat16 scales")
    kinds = torch.int32, torch.float32, torch.float16
    require(zero.dtype in kinds, "expected int32, float32 or float16 zero points")
    require(dim >= 0 and scale.shape == zero.shape == (x.shape[dim],), "expected one per channel")
    in_range = zero.is_floating_point() or ((low <= zero) & (zero <= high)).all()
    require(in_range, "zero_point must be between quant_min and quant_max")
    return snapped(x, along(scale, dim, x.ndim), along(zero, dim, x.ndim), low, high)
