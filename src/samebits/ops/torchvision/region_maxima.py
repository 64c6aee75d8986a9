"""`roi_pool`: the largest pixel of each bin."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from samebits.ops.define.declare import exact, formula, require_safe
from samebits.ops.spatial.links import counting
from samebits.ops.torchvision import regions
from samebits.primitives.bypass import bypass

_VALUES_AT_ONCE = 2**19


def _by_area(areas: Tensor, channels: int) -> Iterator[tuple[Tensor, int]]:
    """Runs of the bins that have pixels, each with an area that none exceeds, nor is far below."""
    areas, order = areas.sort()
    values, counts = torch.unique_consecutive(areas, return_counts=True)
    start = end = 0
    sizes = values.tolist()
    for i, (area, count) in enumerate(zip(sizes, counts.tolist(), strict=True)):
        if start == end:
            least = area
        end += count
        if i + 1 == len(sizes) or sizes[i + 1] > 1.25 * least:
            if area:
                step = max(_VALUES_AT_ONCE // (area * channels), 1)
                yield from ((run, area) for run in order[start:end].split(step))
            start = end


def _read(pixels: Tensor, images: Tensor, positions: Tensor) -> Tensor:
    if not pixels.is_contiguous():
        return pixels[images, positions].contiguous()
    return pixels.flatten(0, 1).index_select(0, (positions + images * pixels.shape[1]).view(-1))


@formula("torchvision::roi_pool")
def roi_pool(x: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    """A bin's largest pixel, as max pooling picks it, or +0 if it has none. Scaled corners are
    rounded with ties away from zero, and bin i of n is from floor(i * (length / n)) to the ceiling
    of (i + 1) times the same.
    """
    images = regions.images_of(rois, x.dtype, x.shape, bins)
    _, channels, height, width = x.shape
    require_safe(height * width <= 2**31, "an image has too many pixels for int32 to number them")
    top, rows = regions.whole_bins(rois, 0, scale, bins[0], height, inclusive=True)
    left, columns = regions.whole_bins(rois, 1, scale, bins[1], width, inclusive=True)
    with bypass():  # integers and copies
        corners = (top[:, :, None] * width + left[:, None]).view(-1, 1)
        areas = (rows[:, :, None] * columns[:, None]).view(-1, 1)
        widths = columns[:, None].expand(-1, *bins).reshape(-1, 1)
        images = images.repeat_interleave(math.prod(bins))[:, None]
        pixels = x.flatten(2).mT
        if 2 * areas.sum() > len(x) * height * width:  # then it pays to bring channels together
            pixels = pixels.contiguous()
        maxima = x.new_zeros(len(areas), channels)
        places = torch.full_like(maxima, -1, dtype=torch.int32)
        runs = list(_by_area(areas[:, 0], channels)) if channels else []
    for run, area in runs:
        with bypass():  # a smaller bin repeats its last pixel, which leaves the first maximum
            taps, across = counting(area, x).minimum(areas[run] - 1), widths[run]
            positions = corners[run] + taps + taps // across * (width - across)
            values = _read(pixels, images[run], positions)
            windows = values.view(len(run), 1, area, channels).permute(0, 3, 1, 2)
        largest, chosen = torch.ops.aten.max_pool2d_with_indices(windows, [1, area])
        with bypass():
            maxima.index_copy_(0, run, largest.flatten(1))
            places.index_copy_(0, run, positions.int().gather(1, chosen.flatten(1)))
    with bypass():
        maxima, places = (
            t.view(len(rois), *bins, channels).permute(0, 3, 1, 2).contiguous()
            for t in (maxima, places)
        )
    return maxima, places


@exact("torchvision::_roi_pool_backward")
def roi_pool_backward(grad: Tensor, rois: Tensor, places: Tensor, _: float, *sizes: int) -> Tensor:
    """The sum of the gradients of the bins that picked each pixel."""
    bins, shape = sizes[:2], sizes[2:]
    images = regions.images_of(rois, grad.dtype, shape, bins)
    regions.require_gradient(grad, rois, shape[1], bins)
    require_safe(
        places.shape == grad.shape and places.dtype is torch.int32,
        "argmax must be an int32 tensor of the gradient's shape",
    )
    area = math.prod(shape[2:])
    with bypass():  # integers and copies
        low, high = places.aminmax() if places.numel() else (0, -1)
        require_safe(low >= -1 and high < area, "argmax is out of range")
        if low < 0:
            grad, places = grad.masked_fill(places < 0, 0), places.clamp(min=0)
        result = grad.new_zeros(*shape[:2], area)
    for image in images.unique().tolist() if high >= 0 else ():
        with bypass():
            own = (images == image).nonzero()[:, 0]
            index, source = (t.index_select(0, own).transpose(0, 1) for t in (places, grad))
            index = index.to(torch.int64, memory_format=torch.contiguous_format)
        result[image].scatter_add_(1, index.flatten(1), source.flatten(1))
    return result.view(shape)
