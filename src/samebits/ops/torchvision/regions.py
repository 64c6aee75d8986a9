"""Regions of interest: rows of an image's index and two corners, each divided into bins."""

from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.ops.define.declare import require_safe
from samebits.ops.spatial.links import counting
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, working_dtype
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, ceil, clamp, copysign, floor, isnan, where

Sizes = Sequence[int]


def images_of(rois: Tensor, dtype: torch.dtype, shape: Sizes, bins: Sizes) -> Tensor:
    """Checks the arguments that all these ops have, and gives each region's image."""
    require_safe(len(shape) == 4 and min(shape) >= 0, "the input must have the shape (N, C, H, W)")
    require_safe(rois.shape[1:] == (5,), "rois must have the shape (K, 5)")
    require_safe(dtype in FLOATS and rois.dtype is dtype, "input and rois need one float dtype")
    require_safe(min(bins) > 0, "the output size must be positive")
    images = cast(rois[:, 0], torch.int64)
    with bypass():
        is_valid = ((images >= 0) & (images < shape[0]) & ~rois[:, 0].isnan()).all()
    require_safe(is_valid, f"a region's batch index is not that of one of the {shape[0]} images")
    return images


def require_gradient(grad: Tensor, rois: Tensor, channels: int, bins: Sizes) -> None:
    require_safe(grad.shape == (len(rois), channels, *bins), "the gradient has the wrong shape")


def edges(rois: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """(K, 1): where the regions begin and end, down for axis 0 and across for axis 1."""
    return rois[:, 2 - axis, None], rois[:, 4 - axis, None]


def _rounded_away(x: Value) -> Value:
    whole = floor(abs(x))
    return copysign(whole + (abs(x) - whole >= 0.5), x)


@Formula
def _span(
    begin: Value, end: Value, scale: Value, i: Value, bins: Value, *, inclusive: bool
) -> tuple[Value, ...]:
    begin, end = _rounded_away(begin * scale), _rounded_away(end * scale)
    length = end - begin + inclusive
    step = where(length < 1, 1, length) / bins
    return floor(i * step), ceil((i + 1) * step), begin


@Formula
def _clipped(low: Value, high: Value, begin: Value, limit: Value) -> tuple[Value, Value]:
    low, high = clamp(low + begin, 0, limit), clamp(high + begin, 0, limit)
    is_lost = isnan(low + high)
    return where(is_lost, 0, low), where(is_lost, 0, high - low)


def whole_bins(
    rois: Tensor, axis: int, scale: float, bins: int, limit: int, *, inclusive: bool
) -> tuple[Tensor, Tensor]:
    """(K, bins): each bin's first pixel and its number of pixels, all below `limit`.

    Bins are cut in the working precision, so that they have torchvision's pixels.
    """
    operands = *edges(rois, axis), scale, counting(bins, rois), bins
    span = _span.given(inclusive=inclusive)(*operands, dtype=(working_dtype(rois.dtype),) * 3)
    first, count = _clipped(*span, max(limit, 0), dtype=(torch.float64,) * 2)
    return cast(first, torch.int64), cast(count, torch.int64)


def numbered(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For counts[i] items of each i: whose each is, and its number there. Call it in `bypass`."""
    owners = torch.repeat_interleave(counts)
    starts = counts.cumsum(0) - counts
    return owners, torch.arange(len(owners), device=counts.device) - starts.index_select(0, owners)
