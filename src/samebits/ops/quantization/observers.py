"""The observer that quantisation-aware training fuses with its rounding by default."""

import math

import torch
from torch import Tensor

from samebits.ops.define.axes import along, wrap_dim
from samebits.ops.define.declare import formula, require
from samebits.ops.quantization.grids import Snapped, snapped
from samebits.primitives.dtypes import FLOATS, round_number
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import Value, clamp, maximum, minimum, narrow, nearest, where

_LEAST_SCALE = round_number(6.1e-5, torch.float32)  # about the least normal float16

formula.composed(
    "_fused_moving_avg_obs_fq_helper_functional",
    "As `_fused_moving_avg_obs_fq_helper`, on copies.",
)


@Formula
def _moved(running: Value, seen: Value, rate: Value) -> Value:
    return where(abs(running) == math.inf, seen, running + rate * (seen - running))


@wide_formula
def _grid(
    least: Value, most: Value, *, low: int, high: int, symmetric: bool
) -> tuple[Value, Value]:
    """The scale and the zero point, in the steps of FBGEMM, which PyTorch has on x86."""
    steps, is_centred = high - low, (least < 0) & (most > 0)
    if symmetric:
        below, above = -(steps // 2 + 1), steps // 2
        step = narrow(maximum(least / below, most / above))
        least = where(is_centred, narrow(step * below), least)
        most = where(is_centred, narrow(step * above), most)
    least, most = minimum(least, 0), maximum(most, 0)
    scale = narrow((most - least) / steps)
    scale = where(narrow(1 / scale) == math.inf, narrow(0.1), scale)

    # A range that is too short for the least scale is stretched.
    is_short, stretch = scale < _LEAST_SCALE, narrow(_LEAST_SCALE / scale)
    span = narrow(_LEAST_SCALE * steps)
    lower = where(least == 0, 0, where(most == 0, -span, narrow(least * stretch)))
    upper = where(least == 0, span, narrow(most * stretch))
    scale = maximum(scale, _LEAST_SCALE)
    first, last = where(is_short, lower, least) / scale, where(is_short, upper, most) / scale

    # Either end of the range gives the zero point. That with the smaller terms is more accurate.
    zero = where(abs(low) + abs(first) < abs(high) + abs(last), low - first, high - last)
    if symmetric:
        zero = where(is_centred, (low + high) / 2, zero)
    return scale, nearest(clamp(zero, low, high))


@formula("_fused_moving_avg_obs_fq_helper")
def observed_and_snapped(
    x: Tensor,
    observes: Tensor,
    snaps: Tensor,
    least: Tensor,
    most: Tensor,
    scale: Tensor,
    zero: Tensor,
    rate: float,
    low: int,
    high: int,
    dim: int,
    per_channel: bool = False,
    symmetric: bool = False,
) -> Snapped:
    """Each end r of the running range becomes r + rate * (m - r), for x's extreme m, or m if r is
    infinite. The scale is max(length / (max - min), 6.1e-5) for that range with 0 added, in float64
    and then rounded. Then as `fake_quantize_per_tensor_affine_cachemask`.
    """
    require(x.dtype in FLOATS and least.dtype in FLOATS, "expected floating-point values")
    dim = wrap_dim(dim, x.ndim) if per_channel else 0
    count, state = x.shape[dim] if per_channel else 1, (least, most, scale, zero)
    if per_channel and not least.numel():  # the first call tells how many channels there are
        for part, start in zip(state, (math.inf, -math.inf, 1, 0), strict=True):
            part.resize_(count).fill_(start)
    require(all(part.numel() == count for part in state), "expected one range for each channel")
    if observes.item():
        extremes = x.movedim(dim, 0).reshape(count, -1).aminmax(dim=1) if count > 1 else x.aminmax()
        for running, seen in zip((least, most), extremes, strict=True):
            seen = seen.view(running.shape)
            _store(_moved(running, seen, rate, dtype=running.dtype, out=running), running)
    if not snaps.item():
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    require(low < high, "quant_min must be less than quant_max")
    choose = _grid.given(low=low, high=high, symmetric=symmetric)
    ends = least.reshape(count), most.reshape(count)
    grid = choose(*ends, dtype=(torch.float32, torch.int32), out=(scale, zero))
    for chosen, kept in zip(grid, (scale, zero), strict=True):
        _store(chosen, kept)
    lines = [along(part, dim, x.ndim) if per_channel else part.view(()) for part in grid]
    return snapped(x, lines[0], lines[1], low, high)


def _store(result: Tensor, out: Tensor) -> None:
    if result is not out:
        out.copy_(result.view(out.shape))
