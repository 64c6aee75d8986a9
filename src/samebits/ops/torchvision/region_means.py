"""`roi_align`, and the position-sensitive ops: weighted means over the bins of regions.

A pixel's weight in a bin is the product of its row's and its column's, so each axis has a list of
links between bins and pixels. Every pair of a region's links down and across is one term of a sum.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require_safe
from samebits.ops.reductions.quotients import zeros_along
from samebits.ops.spatial.links import counting
from samebits.ops.torchvision import regions
from samebits.ops.torchvision.regions import Sizes
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import working_dtype
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, ceil, clamp, floor, minimum, where

F64 = torch.float64
_TERMS_AT_ONCE = 2**17
_MOST_SAMPLES = 2**31  # of a bin along one axis, so that int64 holds the product of two counts


class Links(NamedTuple):
    """Those of one axis, in the order of their regions and bins."""

    region: Tensor
    bin: Tensor
    pixel: Tensor
    weight: Tensor | None
    """In float64. None stands for ones."""
    counts: Tensor
    """(K, bins): the samples that each bin has along this axis, and at least 1."""


Linker = Callable[[Tensor, int, int, int], Links]
"""Gets the regions, the axis, and the numbers of bins and of pixels along it."""

_product, _quotient = Formula(lambda a, b: a * b), Formula(lambda a, b: a / b)


@Formula
def _cut(
    begin: Value, end: Value, scale: Value, bins: Value, ratio: Value, *, aligned: bool
) -> tuple[Value, Value, Value]:
    """Where the first bin starts, the length of each, and the number of its samples."""
    begin, end = begin * scale - 0.5 * aligned, end * scale - 0.5 * aligned
    length = end - begin if aligned else where(end - begin < 1, 1, end - begin)
    count = minimum(where(ratio > 0, ratio, ceil(length / bins)), _MOST_SAMPLES)
    return begin, length / bins, where(count > 0, count, 0)


@Formula
def _samples(begin: Value, step: Value, count: Value, i: Value, size: Value) -> tuple[Value, ...]:
    """Bin i's start, its samples' spacing, and the run of them that may be inside.

    Without a ratio, two samples are more than 1/2 apart, so few of even a huge bin's are inside.
    """
    start, spacing = begin + i * step, step / count
    first = clamp(floor((-1 - start) / spacing) - 1, 0, count)
    last = clamp(ceil((size - start) / spacing) + 1, 0, count)
    is_sparse = spacing > 0.5
    first, last = where(is_sparse, first, 0), where(is_sparse, last, count)
    run = where((last > first) & (abs(start + step) < math.inf), last - first, 0)
    return start, spacing, first, run


@Formula
def _neighbours(
    start: Value, spacing: Value, first: Value, k: Value, tap: Value, size: Value
) -> tuple[Value, Value]:
    """Sample first + k's pixel below (tap 0) or above (tap 1), and its weight."""
    position = start + (first + k + 0.5) * spacing
    is_inside = (position >= -1) & (position <= size)
    position = clamp(position, 0, size - 1)
    above = position - floor(position)
    weight = where(is_inside, where(tap, above, 1 - above), 0)
    return where(weight > 0, floor(position) + tap, -1), weight


def _bilinear(scale: float, ratio: int, aligned: bool) -> Linker:
    def link(rois: Tensor, axis: int, bins: int, size: int) -> Links:
        operands = *regions.edges(rois, axis), scale, bins, ratio
        cut = _cut.given(aligned=aligned)(*operands, dtype=(working_dtype(rois.dtype),) * 3)
        *places, runs = _samples(*cut, counting(bins, rois), size, dtype=(F64,) * 4)
        with bypass():  # integers and copies
            owners, k = regions.numbered(cast(runs, torch.int64).view(-1))
            places = [t.reshape(-1).index_select(0, owners) for t in places]
            tap = counting(2, rois)[:, None]
            pixels, weights = _neighbours(*places, k, tap, size, dtype=(F64, F64))
            pixels = cast(pixels, torch.int64).T
            used = (pixels >= 0).reshape(-1).nonzero()[:, 0]
            keys = (pixels + (owners * size)[:, None]).reshape(-1).index_select(0, used)
            keys, index = keys.unique(return_inverse=True)
            weights = weights.T.reshape(-1).index_select(0, used)
            weights = sums.scatter_total(zeros_along(weights, 0, len(keys)), 0, index, weights)
            owners, counts = keys // size, cast(cut[2], torch.int64).clamp(min=1).expand(-1, bins)
            return Links(owners // bins, owners % bins, keys % size, weights, counts)

    return link


def _whole_pixels(scale: float) -> Linker:
    def link(rois: Tensor, axis: int, bins: int, size: int) -> Links:
        first, counts = regions.whole_bins(rois, axis, scale, bins, size - 1, inclusive=False)
        with bypass():
            owners, k = regions.numbered(counts.reshape(-1))
            pixels = first.reshape(-1).index_select(0, owners) + k
            return Links(owners // bins, owners % bins, pixels, None, counts.clamp(min=1))

    return link


class Side(NamedTuple):
    """An axis's part in the terms of a sum: a term's places are the sums of two such parts."""

    region: Tensor
    target: Tensor
    source: Tensor
    weight: Tensor | None


def _bands(targets: Tensor, terms: Tensor, height: int) -> Iterator[tuple[slice, slice]]:
    """Runs of the result's rows that have few terms together, each with its run of the links."""
    ends = terms.cumsum(0)
    total = int(ends[-1]) if len(ends) else 0
    marks = torch.arange(1, max(total // _TERMS_AT_ONCE, 1), device=ends.device) * _TERMS_AT_ONCE
    rows = sorted({0, height, *targets[torch.searchsorted(ends, marks)].tolist()})
    links = torch.searchsorted(targets, targets.new_tensor(rows)).tolist()
    for band, run in zip(itertools.pairwise(rows), itertools.pairwise(links), strict=True):
        yield slice(*band), slice(*run)


def _sums(
    source: Tensor, down: Side, across: Side, sizes: Sizes, divisors: Tensor | None = None
) -> Tensor:
    """(channels, height * width), from (places, channels). Call it in `bypass`.

    The links down are in the order of their targets.
    """
    (height, width), source, parts = sizes, source.T, []
    starts = torch.searchsorted(across.region, down.region)
    terms = torch.searchsorted(across.region, down.region, right=True) - starts
    for band, run in _bands(down.target, terms, height):
        counts = terms[run]
        i = torch.repeat_interleave(counts)
        j = torch.arange(len(i), device=i.device)
        j += (starts[run] + counts - counts.cumsum(0)).index_select(0, i)
        targets = ((down.target[run] - band.start) * width).index_select(0, i)
        targets += across.target.index_select(0, j)
        rows = down.source[run].index_select(0, i).add_(across.source.index_select(0, j))
        weights = None
        if down.weight is not None and across.weight is not None:
            weights = _product(
                down.weight[run].index_select(0, i), across.weight.index_select(0, j)
            )
        base = zeros_along(source, 1, (band.stop - band.start) * width)
        divisor = None if divisors is None else divisors[band].reshape(-1)
        parts.append(
            sums.scatter_total(
                base, 1, targets, source, rows=rows, weights=weights, divisor=divisor
            )
        )
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _planes(channels: int, bins: Sizes, sensitive: bool) -> tuple[int, int, int]:
    """The input's channels as three dimensions: the output's, and the bins that read their own."""
    if not sensitive:
        return channels, 1, 1
    require_safe(channels % math.prod(bins) == 0, "channels must be a multiple of the bins")
    return channels // math.prod(bins), bins[0], bins[1]


def _as_places(x: Tensor, reads: int) -> tuple[Tensor, tuple[int, ...]]:
    """x, whose last dimension is its channels, as (places, channels), and the others' strides.

    The channels are first brought together, unless that costs more than `reads` reads from afar.
    """
    if not x.is_cpu or 2 * reads > math.prod(x.shape[:-1]):
        x = x.contiguous()
    *strides, step = x.stride()
    if x.is_contiguous():
        strides = [math.prod(x.shape[d + 1 : -1]) for d in range(x.ndim - 1)]
        return x.view(-1, x.shape[-1]), tuple(strides)
    places = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, strides, strict=False))
    return x.as_strided((places, x.shape[-1]), (1, step)), tuple(strides)


def _means(x: Tensor, rois: Tensor, bins: Sizes, link: Linker, sensitive: bool = False) -> Tensor:
    images = regions.images_of(rois, x.dtype, x.shape, bins)
    planes = _planes(x.shape[1], bins, sensitive)
    if not (len(rois) and x.numel()):
        return x.new_zeros(len(rois), planes[0], *bins)
    ys, xs = (link(rois, axis, bins[axis], x.shape[2 + axis]) for axis in (0, 1))
    with bypass():  # integers and copies
        reads = len(ys.pixel) * len(xs.pixel) // len(rois)
        source, steps = _as_places(x.unflatten(1, planes).movedim(1, -1), reads)
        rows = images[ys.region] * steps[0] + ys.bin * (steps[1] * sensitive) + ys.pixel * steps[3]
        down = Side(ys.region, ys.region * bins[0] + ys.bin, rows, ys.weight)
        columns = xs.bin * (steps[2] * sensitive) + xs.pixel * steps[4]
        across = Side(xs.region, xs.bin, columns, xs.weight)
        divisors = (ys.counts[:, :, None] * xs.counts[:, None]).flatten(0, 1)
        means = _sums(source, down, across, divisors.shape, divisors)
        return means.view(-1, len(rois), *bins).transpose(0, 1).contiguous()


def _shares(links: Links) -> Tensor:
    counts = links.counts[links.region, links.bin]
    return _quotient(1.0 if links.weight is None else links.weight, counts, dtype=F64)


def _gradient(
    grad: Tensor, rois: Tensor, bins: Sizes, shape: Sizes, link: Linker, sensitive: bool = False
) -> Tensor:
    images = regions.images_of(rois, grad.dtype, shape, bins)
    planes = _planes(shape[1], bins, sensitive)
    regions.require_gradient(grad, rois, planes[0], bins)
    if not (len(rois) and math.prod(shape)):
        return grad.new_zeros(shape)
    batch, _, height, width = shape
    ys, xs = (link(rois, axis, bins[axis], shape[2 + axis]) for axis in (0, 1))
    with bypass():  # integers and copies
        source = grad.permute(0, 2, 3, 1).contiguous().view(-1, planes[0])
        rows = (images[ys.region] * planes[1] + ys.bin * sensitive) * height + ys.pixel
        rows, order = rows.sort()
        sources = (ys.region * bins[0] + ys.bin) * bins[1]
        down = Side(ys.region[order], rows, sources[order], _shares(ys)[order])
        across = Side(xs.region, xs.bin * (width * sensitive) + xs.pixel, xs.bin, _shares(xs))
        totals = _sums(source, down, across, (batch * planes[1] * height, planes[2] * width))
        totals = totals.view(-1, batch, planes[1], height, planes[2], width)
        return totals.permute(1, 0, 2, 4, 3, 5).contiguous().view(shape)


def _with_channels(means: Tensor) -> tuple[Tensor, Tensor]:
    """With the input channel that each has read, which the gradient does without."""
    channels = torch.arange(math.prod(means.shape[1:]), dtype=torch.int32, device=means.device)
    return means, channels.view(means.shape[1:]).expand(means.shape).contiguous()


@formula("torchvision::roi_align")
def roi_align(
    x: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Tensor:
    """The exact sum of weight * pixel over the number of a bin's samples, or +0 without any. Scaled
    corners and bin sizes are in the working precision, and the samples' positions in float64. So is
    a weight: the exact sum of a row's linear weights times that of a column's. Zeros give no terms.
    """
    return _means(x, rois, (rows, columns), _bilinear(scale, ratio, aligned))


@formula("torchvision::_roi_align_backward")
def roi_align_backward(grad: Tensor, rois: Tensor, scale: float, *options: int) -> Tensor:
    """The exact sum of gradient * share, where a share is, in float64, the row's weight over the
    bin's samples down times the column's over those across.
    """
    bins, shape, (ratio, aligned) = options[:2], options[2:6], options[6:]
    return _gradient(grad, rois, bins, shape, _bilinear(scale, ratio, bool(aligned)))


@formula("torchvision::ps_roi_align")
def ps_roi_align(
    x: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int
) -> tuple[Tensor, Tensor]:
    """`roi_align` with `aligned`, where each bin reads channels of its own."""
    return _with_channels(_means(x, rois, (rows, columns), _bilinear(scale, ratio, True), True))


@formula("torchvision::_ps_roi_align_backward")
def ps_roi_align_backward(
    grad: Tensor, rois: Tensor, _: Tensor, scale: float, *options: int
) -> Tensor:
    """As for `roi_align`."""
    bins, ratio, shape = options[:2], options[2], options[3:]
    return _gradient(grad, rois, bins, shape, _bilinear(scale, ratio, True), True)


@formula("torchvision::ps_roi_pool")
def ps_roi_pool(x: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    """The exact mean of a bin's pixels in its own channels, or +0 without any. Bins are cut as for
    `roi_pool`, but leave out a region's far edge, and the image's last row and column.
    """
    return _with_channels(_means(x, rois, bins, _whole_pixels(scale), True))


@formula("torchvision::_ps_roi_pool_backward")
def ps_roi_pool_backward(
    grad: Tensor, rois: Tensor, _: Tensor, scale: float, *sizes: int
) -> Tensor:
    """The exact sum of gradient * (1 / rows) * (1 / columns), the weight in float64, over the bins
    that read a pixel. So unlike torchvision's, it is zero in the last row and column.
    """
    return _gradient(grad, rois, sizes[:2], sizes[2:], _whole_pixels(scale), True)
